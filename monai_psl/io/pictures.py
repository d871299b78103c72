"""Grey PNG and TIFF, for models that work on grey levels. A TIFF's pages are its slices."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence, PngImagePlugin

from monai_psl.io.derivation import Mark, Record
from monai_psl.io.encoding import Encoding, Scale
from monai_psl.io.problems import NotEligible
from monai_psl.io.sink import Sink
from monai_psl.io.sources import SourceFile
from monai_psl.io.volume import VolumeScan

_DTYPES = {"L": "u1", "I;16": "u2", "I;16L": "u2", "I;16B": "u2", "I": "i4", "F": "f4"}
_TIFF_DESCRIPTION = 270


def _mark(picture: Image.Image) -> Mark | None:
    tags = getattr(picture, "tag_v2", {})
    return Mark.parse(str(picture.info.get("Description") or tags.get(_TIFF_DESCRIPTION, "")))


class PictureScan(VolumeScan):
    def __init__(self, source: SourceFile, scale: Scale | None) -> None:
        with source.open() as stream, Image.open(stream) as picture:
            # Grey pictures are often saved with colour channels, so only the pixels can tell.
            if picture.mode not in _DTYPES and np.ptp(np.asarray(picture.convert("RGB")), axis=2).any():
                raise NotEligible("a colour picture; convert it to grey first")
            super().__init__(
                source,
                size=(*picture.size, getattr(picture, "n_frames", 1) if self.format == "tiff" else 1),
                spacing_mm=(),
                affine=np.eye(4),
                dtype=np.dtype(_DTYPES.get(picture.mode, "u1")),
                encoding=Encoding(hu=False).scaled(scale),
                mark=_mark(picture),
                across=2,
            )
        self.lay_out()

    def load(self, volume: int) -> np.ndarray:
        values = np.empty(self.shape, self.dtype)
        with self.sources[0].open() as stream, Image.open(stream) as picture:
            for out, page in zip(values, ImageSequence.Iterator(picture), strict=False):
                out[...] = np.asarray(page if page.mode in _DTYPES else page.convert("L"))
        return values

    def sink(self, target: Path, data: Path | None) -> "PictureSink":
        return PictureSink(self, target)


class PngScan(PictureScan):
    format = "png"


class TiffScan(PictureScan):
    format = "tiff"


class PictureSink(Sink):
    def __init__(self, scan: PictureScan, target: Path) -> None:
        self._format, self.targets = scan.format, [target]

    def inspect(self, path: Path) -> tuple[Mark | None, bool]:
        with Image.open(path) as picture:
            mark = _mark(picture)
            picture.seek(getattr(picture, "n_frames", 1) - 1)
            picture.load()  # which raises if it is cut short
        return mark, True

    @contextmanager
    def open(self, drafts: list[Path], record: Record) -> Iterator[None]:
        description = record.text()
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
