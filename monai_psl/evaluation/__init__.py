"""Evidence about a denoiser: metrics, baselines, and the reports of `evaluate` and `compare`."""

from monai.metrics import RMSEMetric

from monai_psl.evaluation.fidelity import WindowedPSNRMetric, WindowedSSIMMetric, compute_isnr
from monai_psl.evaluation.metrics import (
    CNRMetric,
    EPRMetric,
    ISNRMetric,
    MSRMetric,
    MTF50Metric,
    NoiseMetric,
    NPSMetric,
    TTFMetric,
)
from monai_psl.evaluation.observer import DetectabilityMetric

__all__ = [
    "CNRMetric",
    "DetectabilityMetric",
    "EPRMetric",
    "ISNRMetric",
    "MSRMetric",
    "MTF50Metric",
    "NPSMetric",
    "NoiseMetric",
    "RMSEMetric",
    "TTFMetric",
    "WindowedPSNRMetric",
    "WindowedSSIMMetric",
    "compute_isnr",
]
