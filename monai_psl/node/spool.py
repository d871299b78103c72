"""The node's files. Whatever leaves `scratch` is on the disk in full before it gets its name.

ledger.sqlite                 the record of every series
received/SERIES/IMAGE.dcm     images as they came
denoised/SERIES/REVISION/     output that waits for a destination
scratch/                      drafts and rubbish, emptied at every start
"""

import filecmp
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from monai_psl.errors import UsageError
from monai_psl.io.staging import sync_to_disk
from monai_psl.node.ledger import Ledger

MB = 2**20

_LEDGER = "ledger.sqlite"
_DEFAULT_MIN_FREE_MB = 1024


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(mode=0o700)
        sync_to_disk(folder.parent)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


class Spool:
    """Series and images are named by their keys, never by anything in a header."""

    def __init__(self, root: Path, min_free_mb: float | None = None) -> None:
        self.root = root
        self._received, self._denoised, self._scratch = root / "received", root / "denoised", root / "scratch"
        self._take_folder()
        self.ledger = Ledger(root / _LEDGER)
        _remove(self._scratch)
        for folder in (self._received, self._denoised, self._scratch):
            _make_folder(folder)
            sync_to_disk(folder)
        sync_to_disk(root)
        default_bytes = min(_DEFAULT_MIN_FREE_MB * MB, shutil.disk_usage(root).total / 10)
        self._min_free_bytes = default_bytes if min_free_mb is None else min_free_mb * MB

    def _take_folder(self) -> None:
        try:
            _make_folder(self.root)
            names = {path.name for path in self.root.glob("[!.]*")} - {"lost+found"}
            if names and _LEDGER not in names:
                raise UsageError(f"{self.root} holds other files; give the spool an empty or new folder")
            self.root.chmod(0o700)
            if _LEDGER not in names:
                (self.root / _LEDGER).touch(mode=0o600)
        except OSError as error:
            raise UsageError(f"{self.root} cannot be the spool: {error.strerror}") from error

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def has_room(self, size_bytes: int = 0) -> bool:
        """Images may not fill the disk, or no output could be written and the spool would never drain."""
        return self.free_bytes() - size_bytes >= self._min_free_bytes

    @contextmanager
    def draft(self, suffix: str = "") -> Iterator[Path]:
        """An unused path. What is still there afterwards is removed."""
        path = self._scratch / f"{uuid.uuid4().hex[:16]}{suffix}"
        try:
            yield path
        finally:
            _remove(path)

    def images(self, series: str) -> dict[str, Path]:
        return {path.stem: path for path in (self._received / series).glob("*.dcm")}

    def holds_copy(self, series: str, image: str, draft: Path) -> bool:
        path = self._received / series / f"{image}.dcm"
        return path.exists() and filecmp.cmp(path, draft, shallow=False)

    def keep_image(self, series: str, image: str, synced_draft: Path) -> None:
        folder = self._received / series
        _make_folder(folder)
        synced_draft.replace(folder / f"{image}.dcm")
        sync_to_disk(folder)

    def output(self, series: str, revision: int | None) -> list[Path]:
        return sorted((self._denoised / series / str(revision)).glob("*.dcm"))

    def keep_output(self, series: str, revision: int, synced_draft: Path) -> None:
        folder = self._denoised / series / str(revision)
        _make_folder(folder.parent)
        self._discard(folder)  # left by a kill before the ledger knew of it, so none of it was sent
        synced_draft.rename(folder)
        sync_to_disk(folder.parent)

    def discard_output(self, series: str, revision: int | None = None) -> None:
        """One revision's, or all."""
        self._discard(self._denoised / series / ("" if revision is None else str(revision)))

    def discard_images(self, series: str) -> None:
        self._discard(self._received / series)

    def _discard(self, folder: Path) -> None:
        """All at once, so that a kill cannot leave half a series to be taken for a whole one."""
        if folder.exists():
            with self.draft() as rubbish:
                folder.rename(rubbish)
                sync_to_disk(folder.parent)
