"""Outputs are written in a hidden folder and get their names only when the whole scan is there."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

STAGING_PREFIX = ".monai-psl-partial-"


@contextmanager
def staged(targets: Sequence[Path]) -> Iterator[list[Path]]:
    """Give a temporary path for each target, and move them all into place on a clean exit."""
    home = targets[0].parent
    made = [folder for folder in (home, *home.parents) if not folder.exists()]
    home.mkdir(parents=True, exist_ok=True)
    prefix = STAGING_PREFIX + hashlib.sha256(os.fsencode(targets[0].name)).hexdigest()[:8]
    for left_by_a_kill in home.glob(f"{prefix}*"):
        shutil.rmtree(left_by_a_kill)
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=home))
    try:
        drafts = [folder / f"{index}.partial" for index in range(len(targets))]
        yield drafts
        _commit(drafts, targets)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):  # only those that stayed empty go
            for parent in made:
                parent.rmdir()


def _commit(drafts: Sequence[Path], targets: Sequence[Path]) -> None:
    for folder in {target.parent for target in targets}:
        folder.mkdir(parents=True, exist_ok=True)
    # Old files go first, so that a kill cannot leave a full set that mixes two runs.
    for target in targets[1:]:
        target.unlink(missing_ok=True)
    try:
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)
    except BaseException:
        for draft, target in zip(drafts, targets, strict=True):
            if not draft.exists() and len(targets) > 1:
                target.unlink(missing_ok=True)
        raise
