"""A reader for MONAI's `LoadImage` and a writer for its `SaveImage`, on the code the commands use.

```python
image = LoadImage(reader=ScanReader(), ensure_channel_first=True)("export")
SaveImage("out", output_ext=".dcm", writer=DerivedScanWriter)(process(image))
```
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from monai.config import PathLike
from monai.data import ImageReader, ImageWriter
from monai.utils import MetaKeys, SpaceKeys, convert_to_numpy, ensure_tuple

from monai_psl.errors import UsageError
from monai_psl.io.derivation import Derivation, Kind
from monai_psl.io.dicom.scan import DicomScan
from monai_psl.io.discovery import find_scan
from monai_psl.io.encoding import Scale
from monai_psl.io.scan import Domain, Scan
from monai_psl.io.suffixes import format_by_name
from monai_psl.io.volume import VolumeScan
from monai_psl.io.writing import Destination, open_writer

SOURCE_KEY = "psl_source"
"""In an image's metadata: how to find its scan again. It is JSON text, so that batches collate."""

_SLAB_SLICES = 32


def _monai_order(scan: Scan) -> list[int]:
    """Where MONAI's three axes are in (column, row, slice). A volume file keeps its own order."""
    return np.argsort(scan.axes).tolist() if isinstance(scan, VolumeScan) else [0, 1, 2]


def _stack_count(scan: Scan) -> int:
    """Phases become a last axis. Stacks of different lengths cannot, and stay in one run."""
    return len(scan.stacks) if len({len(stack) for stack in scan.stacks}) == 1 else 1


class ScanReader(ImageReader):
    """Loads exactly one scan, in HU, from a file, a folder or a list of files.

    Series are never merged, slices are ordered by position, and each has its own rescale. The image is
    `[columns, rows, slices]` for DICOM and in the file's order otherwise, with phases on a fourth axis.

    Args:
        series: The number or UID of the DICOM series, where the folder holds several.
        scale: Slope and intercept to HU, for files that are not in HU.
        domain: "grey" reads PNG and TIFF.
        mask_padding: Give NaN for padding, in place of the file's value.
    """

    def __init__(
        self,
        *,
        series: int | str | None = None,
        scale: Scale | None = None,
        domain: Domain = "hu",
        mask_padding: bool = False,
    ) -> None:
        self._options = {"series": series, "scale": scale, "domain": domain, "include_own_output": True}
        self._mask_padding = mask_padding

    def verify_suffix(self, filename: Sequence[PathLike] | PathLike) -> bool:
        return True  # scans are known by content

    def read(self, data: Sequence[PathLike] | PathLike, **kwargs: Any) -> list[str]:
        # Nothing may fail here: LoadImage would fall back on readers that merge series without a word.
        return [str(Path(path).expanduser().absolute()) for path in ensure_tuple(data)]

    def get_data(self, img: list[str]) -> tuple[np.ndarray, dict[str, Any]]:
        source: dict[str, Any] = {"root": img, **self._options}
        scan = find_scan(**source)
        order, stacks = _monai_order(scan), _stack_count(scan)
        hu = scan.read(mask_padding=self._mask_padding)
        scan.close()
        array = hu.reshape(stacks, -1, *scan.shape[1:]).T.transpose(*order, 3)
        affine = scan.affine(exact=False) if isinstance(scan, DicomScan) else scan.affine()
        affine = affine[:, [*order, 3]]
        meta: dict[str, Any] = {
            MetaKeys.AFFINE: affine,
            MetaKeys.ORIGINAL_AFFINE: affine.copy(),
            MetaKeys.SPACE: SpaceKeys.RAS,
            MetaKeys.SPATIAL_SHAPE: np.array(array.shape[:3]),
            MetaKeys.ORIGINAL_CHANNEL_DIM: -1 if stacks > 1 else float("nan"),
            SOURCE_KEY: json.dumps(source),
        }
        return (array if stacks > 1 else array[..., 0]), meta


class DerivedScanWriter(ImageWriter):
    """Saves an image that `ScanReader` loaded as a derived copy of its source, on the source's grid.

    The values are HU, and are stored as the source stores them. A name that ends in `.dcm` becomes
    a folder of that stem if the series has several files. Pass options with
    `SaveImage.set_options(init_kwargs=...)`; MONAI's own, such as `output_dtype`, have no effect.
    """

    def __init__(
        self,
        *,
        method: str = "MONAI transforms",
        kind: Kind = "denoised",
        overwrite: bool = False,
        keep_private: bool = False,
        output_dtype: Any = None,
        scale: Any = None,
    ) -> None:
        super().__init__()
        self._kind, self._method = kind, method
        self._overwrite, self._keep_private = overwrite, keep_private
        self._meta: Mapping[str, Any] = {}

    def set_data_array(self, data_array: Any, channel_dim: int | None = 0, **kwargs: Any) -> None:
        array = convert_to_numpy(data_array, dtype=np.float32)
        self._array = np.moveaxis(array, channel_dim, -1) if array.ndim == 4 and channel_dim == 0 else array

    def set_metadata(self, meta_dict: Mapping[str, Any] | None, **options: Any) -> None:
        self._meta = meta_dict or {}

    def write(self, filename: PathLike, verbose: bool = False, **kwargs: Any) -> None:
        if SOURCE_KEY not in self._meta:
            raise UsageError("the image has no source; load it with LoadImage(reader=ScanReader())")
        scan = find_scan(**json.loads(self._meta[SOURCE_KEY]))
        hu = self._as_slices(scan)
        out = Path(filename)
        if format_by_name(out) == "dicom" and len(scan.sources) > 1:
            out = out.with_suffix("")
        destination = Destination(out, overwrite=self._overwrite, keep_private=self._keep_private)
        # The transforms are unknown here, so only the pixels can tell this work from other work.
        pixels = hashlib.sha256(np.ascontiguousarray(hu).data).hexdigest()[:12]
        derivation = Derivation(self._kind, self._method, settings=f"pixels {pixels}")
        with open_writer(scan, destination, derivation) as writer:
            for start in range(0, len(hu), _SLAB_SLICES):
                writer.write(hu[start : start + _SLAB_SLICES])
        super().write(out, verbose=verbose)

    def _as_slices(self, scan: Scan) -> np.ndarray:
        affines = (convert_to_numpy(self._meta[key]) for key in (MetaKeys.AFFINE, MetaKeys.ORIGINAL_AFFINE))
        expected = (*map(int, self._meta[MetaKeys.SPATIAL_SHAPE]), _stack_count(scan))
        array = self._array[..., None] if self._array.ndim == 3 else self._array
        if array.shape != expected or not np.allclose(next(affines), next(affines), atol=1e-3):
            raise UsageError("the image is no longer on its source's grid; invert spatial transforms first")
        return array.transpose(*np.argsort(_monai_order(scan)), 3).T.reshape(scan.shape)
