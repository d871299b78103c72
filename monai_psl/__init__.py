"""Low-dose CT denoising for MONAI that learns from noisy scans alone."""

__version__ = "0.1.0"
