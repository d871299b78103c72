"""Why a file is not used, and how that is said."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

from monai_psl.errors import PslError, ScanError

MAX_SIDE_PX = 16384
MAX_SLICES = 1_000_000
MAX_VOXELS = 4096**2 * 20_000
MAX_EXPANSION = 100
EXPANSION_FLOOR_BYTES = 256 << 20


@dataclass(frozen=True, slots=True)
class Skip:
    """A file that was not used, and why."""

    path: Path
    reason: str


class NotEligible(ScanError):
    """A sound file that holds nothing to denoise. It is skipped, which is no failure."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a parser or codec raises on a damaged file into one message that names it."""
    try:
        yield
    except PslError:
        raise
    except MemoryError as error:
        raise ScanError(f"{path.name} does not fit in memory") from error
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise ScanError(f"{path.name} cannot be read: {error.strerror}") from error
        raise damaged(path, " ".join(str(error).split())[:200] or type(error).__name__) from error


def damaged(path: Path, detail: str) -> ScanError:
    return ScanError(f"{path.name} is damaged ({detail}); export or copy it again")


class _Unwarned:
    """Parsers warn of every oddity, and may quote patients. `catch_warnings` is not thread-safe."""

    def __init__(self) -> None:
        self._lock, self._users, self._stack = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._stack.enter_context(warnings.catch_warnings(action="ignore"))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stack.close()


without_warnings = _Unwarned()


def check_size(path: Path, shape: Sequence[int]) -> None:
    """Refuse an absurd `shape`, which ends in rows and columns, before anything is allocated."""
    slices, pixels = math.prod(shape[:-2]), math.prod(shape[-2:])
    if min(shape) < 1 or slices > MAX_SLICES or pixels > MAX_SIDE_PX**2 or slices * pixels > MAX_VOXELS:
        raise damaged(path, f"its header claims {' x '.join(map(str, shape))} voxels")


def check_expansion(path: Path, packed_bytes: int, unpacked_bytes: int) -> None:
    """Noisy images shrink a few times. What shrinks far more is no scan, and would fill memory or disk."""
    if unpacked_bytes > max(EXPANSION_FLOOR_BYTES, MAX_EXPANSION * packed_bytes):
        raise ScanError(
            f"{path.name} is too large when unpacked: it expands past the limit of {MAX_EXPANSION} times its "
            f"size and {EXPANSION_FLOOR_BYTES >> 20} MiB; if you trust it, decompress it first"
        )
