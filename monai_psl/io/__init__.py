"""Find, read and write scans.

A format's library is imported when a file needs it. Only `monai_psl.io.monai_io` imports MONAI and torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from monai_psl.io.calibration import check_hu
from monai_psl.io.derivation import Derivation
from monai_psl.io.discovery import Discovery, find_scan, find_scans
from monai_psl.io.problems import NotEligible, Skip
from monai_psl.io.scan import Acquisition, ArrayScan, Scan
from monai_psl.io.shards import Shard
from monai_psl.io.staging import staged
from monai_psl.io.volume import slice_axis
from monai_psl.io.writing import Destination, ScanWriter, is_written, open_writer, output_paths

if TYPE_CHECKING:
    from monai_psl.io.dicom.synthetic import write_dicom_series
    from monai_psl.io.nifti import write_nifti

__all__ = [
    "Acquisition",
    "ArrayScan",
    "Derivation",
    "Destination",
    "Discovery",
    "NotEligible",
    "Scan",
    "ScanWriter",
    "Shard",
    "Skip",
    "check_hu",
    "find_scan",
    "find_scans",
    "is_written",
    "open_writer",
    "output_paths",
    "slice_axis",
    "staged",
    "write_dicom_series",
    "write_nifti",
]

_ON_FIRST_USE = {"write_dicom_series": "dicom.synthetic", "write_nifti": "nifti"}


def __getattr__(name: str) -> Any:
    if name in _ON_FIRST_USE:
        return getattr(importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
