"""Find, read and write scans. Only `monai_psl.io.monai_io` imports MONAI and torch."""

from monai_psl.io.calibration import check_hu
from monai_psl.io.derivation import Derivation
from monai_psl.io.dicom.synthetic import write_dicom_series
from monai_psl.io.discovery import Discovery, find_scan, find_scans
from monai_psl.io.nifti import write_nifti
from monai_psl.io.scan import ArrayScan, Scan, Skip, printable
from monai_psl.io.staging import staged
from monai_psl.io.volume import slice_axis
from monai_psl.io.writing import Destination, ScanWriter, is_written, open_writer, output_paths

__all__ = [
    "ArrayScan",
    "Derivation",
    "Destination",
    "Discovery",
    "Scan",
    "ScanWriter",
    "Skip",
    "check_hu",
    "find_scan",
    "find_scans",
    "is_written",
    "open_writer",
    "output_paths",
    "printable",
    "slice_axis",
    "staged",
    "write_dicom_series",
    "write_nifti",
]
