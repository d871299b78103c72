"""Make a valid CT series from an array, for demonstrations, tests and benchmarks."""

from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.valuerep import format_number_as_ds

from monai_psl.io.encoding import Encoding
from monai_psl.io.staging import staged

_PADDING = -2000
_NEW_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
_EMPTY = (
    *("PatientBirthDate", "PatientSex", "ReferringPhysicianName", "AccessionNumber"),
    *("PositionReferenceIndicator", "KVP"),
)


def write_dicom_series(
    hu: Any,
    folder: Path | str,
    *,
    pixel_mm: float = 0.7,
    step_mm: float = 1.0,
    series_number: int = 1,
    kernel: str = "SIMULATED",
    description: str = "Simulated phantom",
) -> list[Path]:
    """Save `[slices, rows, columns]` in HU as an axial series of a new study. NaN becomes padding."""
    hu = np.asarray(hu)
    dataset = _header(hu.shape[1:], pixel_mm, step_mm)
    dataset.SeriesNumber = series_number
    dataset.SeriesDescription = description
    dataset.ConvolutionKernel = kernel
    if np.isnan(hu).any():
        dataset.add_new("PixelPaddingValue", "SS", _PADDING)
    paths = [Path(folder) / f"{index + 1:04}.dcm" for index in range(len(hu))]
    with staged(paths) as drafts:
        for index, (image, draft) in enumerate(zip(hu, drafts, strict=True)):
            dataset.SOPInstanceUID = uid.generate_uid(None)
            dataset.InstanceNumber = index + 1
            dataset.ImagePositionPatient = [0, 0, format_number_as_ds(round(float(index * step_mm), 6))]
            stored = Encoding(intercept=-1024).quantize(image, np.dtype("<i2"))
            stored[np.isnan(image)] = _PADDING
            dataset.PixelData = stored.tobytes()
            dataset.save_as(draft, enforce_file_format=True)
    return paths


def _header(shape: tuple[int, ...], pixel_mm: float, step_mm: float) -> Dataset:
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    values = {
        **dict.fromkeys(_EMPTY),
        **{keyword: uid.generate_uid(None) for keyword in _NEW_UIDS},
        "SOPClassUID": uid.CTImageStorage,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "Modality": "CT",
        "Manufacturer": "Simulator",
        "PatientName": "Phantom^Simulated",
        "PatientID": "PHANTOM",
        "PatientPosition": "HFS",
        "BodyPartExamined": "ABDOMEN",
        "StudyID": "1",
        "StudyDate": "20000101",
        "StudyTime": "120000",
        "AcquisitionNumber": 1,
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [format_number_as_ds(float(pixel_mm))] * 2,
        "SliceThickness": format_number_as_ds(float(abs(step_mm))),
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "Rows": shape[0],
        "Columns": shape[1],
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
        "RescaleType": "HU",
        "WindowCenter": 40,
        "WindowWidth": 400,
    }
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset
