"""Generated scans, and a stand-in for a denoiser."""

import resource
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from pydicom.filewriter import correct_ambiguous_vr

from monai_psl.io import Derivation, Destination, find_scan, open_writer, output_paths, write_dicom_series

DENOISED = Derivation("denoised", "cpsl", "0123abcd", level="strength 0.8")


def body(slices=4, rows=24, columns=32, seed=0):
    """Whole HU: noisy tissue in noisy air."""
    hu = np.full((slices, rows, columns), -1000.0)
    hu[:, rows // 4 : -rows // 4, columns // 4 : -columns // 4] = 40
    noise = np.random.default_rng(seed).normal(0, 8, hu.shape)
    return np.rint(hu + noise).clip(-1024).astype(np.float32)


def edit(path, **values):
    """Set elements by keyword. `...` deletes one."""
    dataset = pydicom.dcmread(path)
    with pydicom.config.disable_value_validation():
        for keyword, value in values.items():
            if value is ...:
                dataset.pop(keyword, None)
            else:
                setattr(dataset, keyword, value)
        correct_ambiguous_vr(dataset, True)
        dataset.save_as(path)
    return dataset


def series(folder, hu=None, **values):
    """A classic series. A callable value is given the slice's index."""
    paths = write_dicom_series(body() if hu is None else hu, folder)
    for index, path in enumerate(paths if values else ()):
        edit(path, **{key: value(index) if callable(value) else value for key, value in values.items()})
    return paths


def stored_series(folder, stored, *, bits=None, **values):
    """A series with these very stored values."""
    bits = bits or 8 * stored.itemsize
    return series(
        folder,
        np.zeros(stored.shape),
        BitsAllocated=8 * stored.itemsize,
        BitsStored=bits,
        HighBit=bits - 1,
        PixelRepresentation=int(stored.dtype.kind == "i"),
        PixelData=lambda index: stored[index].tobytes(),
        **values,
    )


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def enhanced(path, hu, positions_mm, intercepts=None, phases=None):
    """An Enhanced CT instance whose frames are in the order given."""
    (first,) = write_dicom_series(hu[:1], path.parent)
    dataset = pydicom.dcmread(first)
    first.unlink()
    intercepts = intercepts or [-1024] * len(hu)
    image_type = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
    look = {
        "PixelPresentation": "MONOCHROME",
        "VolumetricProperties": "VOLUME",
        "VolumeBasedCalculationTechnique": "NONE",
    }
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=[0.5, 0.7], SliceThickness=1)],
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        CTImageFrameTypeSequence=[item(FrameType=image_type, **look)],
        CTReconstructionSequence=[item(ConvolutionKernel="B30", ConvolutionKernelGroup="SOFT_TISSUE")],
    )
    shared.add_new(0x00290010, "LO", "VENDOR")
    frames = [
        item(
            FrameContentSequence=[item(TemporalPositionIndex=phase)],
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, position])],
            PixelValueTransformationSequence=[
                item(RescaleSlope=1, RescaleIntercept=intercept, RescaleType="HU")
            ],
        )
        for position, intercept, phase in zip(positions_mm, intercepts, phases or [1] * len(hu), strict=True)
    ]
    for keyword in (
        *("PixelSpacing", "SliceThickness", "ImageOrientationPatient", "ImagePositionPatient", "KVP"),
        *(
            "RescaleSlope",
            "RescaleIntercept",
            "RescaleType",
            "WindowCenter",
            "WindowWidth",
            "ConvolutionKernel",
        ),
    ):
        del dataset[keyword]
    dataset.update(look)
    dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID = uid.EnhancedCTImageStorage
    dataset.ImageType, dataset.NumberOfFrames = image_type, len(hu)
    dataset.SharedFunctionalGroupsSequence, dataset.PerFrameFunctionalGroupsSequence = [shared], frames
    dataset.PixelData = (hu - np.reshape(intercepts, (-1, 1, 1))).astype("<i2").tobytes()
    dataset.save_as(path)
    return dataset


def process(scan, out, change=lambda hu: hu, derivation=DENOISED, **options):
    """Pass a scan through `change` in slabs of three. Returns the files written."""
    scan = find_scan(scan) if isinstance(scan, Path | list) else scan
    destination = Destination(out, **options)
    with open_writer(scan, destination, derivation) as writer:
        for start in range(0, scan.shape[0], 3):
            writer.write(change(scan.read(start, start + 3)))
    return output_paths(scan, destination, derivation)


def read_back(root, **options):
    return find_scan(root, include_own_output=True, **options).read(mask_padding=False)


def pixels(paths):
    """Stored values as pydicom reads them, which shares no decoding with the product."""
    return np.stack([pydicom.dcmread(path).pixel_array for path in paths])


def all_files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@contextmanager
def disk_full():
    """Writes fail once a file has 1,000 bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def run(program, *arguments):
    """The output of a checker from dicom3tools, DCMTK or dcm2niix."""
    if shutil.which(program) is None:
        pytest.skip(f"{program} is not installed (Debian: dicom3tools, dcmtk, dcm2niix)")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, errors="replace")
    return done.stdout + done.stderr
