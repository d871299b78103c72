"""A path as a user gives it."""

import os
from pathlib import Path

from monai_psl.errors import UsageError


def user_path(name: str | os.PathLike) -> Path:
    """With `~` expanded, unless a file has that very name. Empty text would mean the working folder."""
    if not os.fspath(name):
        raise UsageError("A path is empty, as from a variable that is not set. Name a file or a folder.")
    return Path(name if os.path.lexists(name) else os.path.expanduser(name))  # noqa: PTH111
