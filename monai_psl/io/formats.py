"""The class that reads each one-file format. Its libraries are imported only when a file needs them."""

import importlib

from monai_psl.io.encoding import Scale
from monai_psl.io.sources import SourceFile
from monai_psl.io.volume import VolumeScan

_READERS = {
    "nifti": ("nifti", "NiftiScan"),
    "nrrd": ("nrrd", "NrrdScan"),
    "metaimage": ("metaimage", "MetaImageScan"),
    "png": ("pictures", "PngScan"),
    "tiff": ("pictures", "TiffScan"),
}


def open_volume(source: SourceFile, format: str, scale: Scale | None = None) -> VolumeScan:
    module, name = _READERS[format]
    return getattr(importlib.import_module(f"monai_psl.io.{module}"), name)(source, scale)
