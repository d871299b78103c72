"""Grey PNG and TIFF, for models that work on grey levels. A TIFF's pages are its slices."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence, PngImagePlugin

from monai_psl.io.derivation import Mark
from monai_psl.io.encoding import Encoding, Scale
from monai_psl.io.scan import NotEligible
from monai_psl.io.sink import Sink
from monai_psl.io.volume import VolumeScan

_DTYPES = {"L": "u1", "I;16": "u2", "I;16L": "u2", "I;16B": "u2", "I": "i4", "F": "f4"}
_TIFF_DESCRIPTION = 270


def _mark(picture: Image.Image) -> Mark | None:
    tags = getattr(picture, "tag_v2", {})
    return Mark.parse(str(picture.info.get("Description") or tags.get(_TIFF_DESCRIPTION, "")))


class PictureScan(VolumeScan):
    def __init__(self, path: Path, kind: str, scale: Scale | None) -> None:
        self.format = kind
        with Image.open(path) as picture:
            # Grey pictures are often saved with colour channels, so only the pixels can tell.
            if picture.mode not in _DTYPES and np.ptp(np.asarray(picture.convert("RGB")), axis=2).any():
                raise NotEligible("a colour picture; convert it to grey first")
            super().__init__(
                path,
                size=(*picture.size, getattr(picture, "n_frames", 1) if kind == "tiff" else 1),
                spacing_mm=(1.0, 1.0, 1.0),
                affine=np.eye(4),
                dtype=np.dtype(_DTYPES.get(picture.mode, "u1")),
                encoding=Encoding(hu=False).scaled(scale),
                mark=_mark(picture),
                across=2,
            )
        self.lay_out()

    def load(self, volume: int) -> np.ndarray:
        values = np.empty(self.shape, self.dtype)
        with Image.open(self.path) as picture:
            for out, page in zip(values, ImageSequence.Iterator(picture), strict=False):
                out[...] = np.asarray(page if page.mode in _DTYPES else page.convert("L"))
        return values


class PictureSink(Sink):
    def __init__(self, scan: PictureScan, target: Path) -> None:
        self._format, self.targets = scan.format, [target]

    @staticmethod
    def mark_of(path: Path) -> Mark | None:
        with Image.open(path) as picture:
            return _mark(picture)

    @contextmanager
    def open(self, drafts: list[Path], description: str) -> Iterator[None]:
        self._pages: list[Image.Image] = []
        yield
        first, *rest = self._pages
        if self._format == "tiff":
            first.save(drafts[0], "TIFF", save_all=True, append_images=rest, description=description)
        else:
            text = PngImagePlugin.PngInfo()
            text.add_text("Description", description)
            first.save(drafts[0], "PNG", pnginfo=text)

    def put(self, index: int, values: np.ndarray) -> None:
        self._pages.append(Image.fromarray(values))
