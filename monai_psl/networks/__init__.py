"""Denoising networks. They take and return HU, and know nothing of files."""

from monai_psl.networks.base import Denoiser

__all__ = ["Denoiser"]
