"""The median-guided bilateral filter."""

from monai_psl.transforms.bilateral import BilateralSmooth, BilateralSmoothd


class MedianBilateralSmooth(BilateralSmooth):
    """`BilateralSmooth` with range weights G_σr(|M(p) − M(q)|), where M is the image's 3×3 median.

    An outlier has no like neighbours, so the plain filter keeps it; this one removes it.

    Example:
        >>> smooth = MedianBilateralSmooth(sigma_px=3, sigma_range=15)
    """

    guide = "median"


class MedianBilateralSmoothd(BilateralSmoothd):
    """Dictionary form of `MedianBilateralSmooth`."""

    array_form = MedianBilateralSmooth
