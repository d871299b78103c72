"""`Blend`, under the name by which the export guide of release 0.1 imports it."""

from monai_psl.denoising.blend import Blend

__all__ = ["Blend"]
