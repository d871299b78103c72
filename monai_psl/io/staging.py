"""The one atomic writer: files are made in a hidden folder, and get their names when all are complete.

Any number of processes, on any hosts, may write into one folder at once.
"""

import hashlib
import os
import platform
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

STAGING_PREFIX = ".monai-psl-partial-"

_OWNER = "owner"
_TURN = "turn"
_ABANDONED_AFTER_S = 3600
_ATTEMPTS = 20

if sys.platform == "win32":
    import msvcrt

    def _lock(file: IO[bytes], *, wait: bool) -> None:
        file.seek(1 << 20)  # past the content, which must stay readable
        msvcrt.locking(file.fileno(), msvcrt.LK_LOCK if wait else msvcrt.LK_NBLCK, 1)
        file.seek(0)
else:
    import fcntl

    def _lock(file: IO[bytes], *, wait: bool) -> None:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def staged(
    targets: Sequence[Path],
    *,
    replace: bool = True,
    durable: bool = False,
    outdated: Callable[[], Sequence[Path]] | None = None,
) -> Iterator[list[Path]]:
    """Give a temporary path for each target, and move them all into place on a clean exit.

    Args:
        replace: If false, and a target exists by then, the drafts are dropped.
        durable: Return only when the files would survive a power cut.
        outdated: Gives the existing files that must not mix with the new ones; by default, the targets.
            It is called while no other writer of these targets can move its files, and may raise.
    """
    first = min(targets)
    made = [folder for folder in first.parents if not folder.exists()]
    # Writers of one target meet in one folder, so that none has to list a folder of thousands.
    shared = first.with_name(STAGING_PREFIX + hashlib.sha256(os.fsencode(first.name)).hexdigest()[:16])
    try:
        with _own_folder(shared) as folder:
            drafts = [folder / f"{index}.partial" for index in range(len(targets))]
            yield drafts
            for draft in drafts if durable else ():
                sync_to_disk(draft)
            with _turn(shared / _TURN):
                if replace or not any(map(os.path.lexists, targets)):
                    _commit(drafts, targets, outdated() if outdated else targets)
            if durable:
                for parent in {parent for target in targets for parent in target.absolute().parents}:
                    with suppress(OSError):  # not every folder above can be opened or synced
                        sync_to_disk(parent)
    finally:
        with suppress(OSError):  # only those that stayed empty go
            for parent in (shared, *made):
                with suppress(FileNotFoundError):
                    parent.rmdir()


@contextmanager
def _own_folder(shared: Path) -> Iterator[Path]:
    """A new folder, locked while this process lives. Not `mkdtemp`: on Windows its files stay private."""
    folder = shared / secrets.token_hex(6)
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            folder.mkdir(parents=True)
            break
        except (FileNotFoundError, FileExistsError):  # another writer has just removed an empty parent
            if not attempts_left:
                raise
    try:
        with (folder / _OWNER).open("wb", buffering=0) as owner:
            with suppress(OSError):  # some shared disks have no locks
                _lock(owner, wait=False)
                owner.write(platform.node().encode())
            for other in shared.iterdir():
                if other.name not in (folder.name, _TURN) and _is_abandoned(other):
                    shutil.rmtree(other, ignore_errors=True)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _is_abandoned(folder: Path) -> bool:
    """Whether its writer was killed. A lock proves that only on its own host; elsewhere, age must."""
    try:
        with (folder / _OWNER).open("r+b") as owner:
            _lock(owner, wait=False)
            if owner.read() == platform.node().encode():
                return True
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        pass
    with suppress(OSError):
        touched = max(path.stat().st_mtime for path in (folder, *folder.iterdir()))
        return time.time() - touched > _ABANDONED_AFTER_S
    return False


@contextmanager
def _turn(path: Path) -> Iterator[None]:
    """Wait until no other writer holds `path`."""
    while True:
        with path.open("ab") as file:
            with suppress(OSError):
                _lock(file, wait=True)
            try:
                if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    continue
            except FileNotFoundError:  # the last holder removed it
                continue
            try:
                yield
            finally:
                if sys.platform == "win32":
                    file.close()  # an open file cannot be removed there
                with suppress(OSError):
                    path.unlink()
            return


def sync_to_disk(path: Path) -> None:
    """Make a file's content, or the names in a folder, survive a power cut."""
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _commit(drafts: Sequence[Path], targets: Sequence[Path], outdated: Sequence[Path]) -> None:
    for folder in {target.parent for target in targets}:
        folder.mkdir(parents=True, exist_ok=True)
    # Old files go first, so that a kill cannot leave a full set that mixes two runs.
    for path in outdated:
        if len(targets) > 1 or path != targets[0]:
            path.unlink(missing_ok=True)
    new = [target for target in targets if not os.path.lexists(target)]
    try:
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)
    except BaseException:
        for target in new:
            target.unlink(missing_ok=True)
        raise
