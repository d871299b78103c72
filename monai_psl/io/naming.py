"""The outputs' paths under the output folder. No two scans of one search share one, in any format."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from monai_psl.io.scan import Scan
from monai_psl.io.suffixes import ARCHIVE_SUFFIX, format_by_name, split_suffix

UNCERTAINTY_FOLDER = "uncertainty"

_DATA_SUFFIXES = {".nhdr": (".raw", ".raw.gz"), ".mhd": (".raw", ".zraw")}
_NOT_IN_NAMES = re.compile(r'[\0-\x1f<>:"|?*]|[. ]+$' if sys.platform == "win32" else r"\0")


def path_parts(path: str) -> list[str]:
    """The parts of a path, without those that could lead out of a folder."""
    return [_NOT_IN_NAMES.sub("_", part) for part in path.split("/") if part not in ("", ".", "..")]


class Names:
    """Hands out each path once. A repeat gets `_2`, `_3` and so on before its suffix."""

    def __init__(self, taken: Iterable[str] = (), *, ignore_case: bool = False) -> None:
        self._key = str.casefold if ignore_case else str
        self._repeats = dict.fromkeys(map(self._key, taken), 1)

    def claim(self, wanted: str) -> str:
        name, key = wanted, self._key(wanted)
        while self._key(name) in self._repeats:
            self._repeats[key] += 1
            stem, suffix = split_suffix(wanted)
            name = f"{stem}_{self._repeats[key]}{suffix}"
        self._repeats[self._key(name)] = 1
        return name


def archive_folders(archives: Sequence[str], scans: Sequence[Scan]) -> list[str]:
    """A folder for each archive: its name without the suffix, or with it where other scans have that."""
    stems = [ARCHIVE_SUFFIX.sub("", name) for name in archives]
    files = {source.name for scan in scans for source in scan.sources}
    used = files | _folders(files | set(archives))
    repeats, names = Counter(stems), Names(used)
    return [
        names.claim(name if repeats[stem] > 1 or stem in used else stem)
        for name, stem in zip(archives, stems, strict=True)
    ]


def companions(scan: Scan, path: Path) -> dict[str, Path]:
    """The other outputs that a scan may have, if its own is `path`."""
    stem, suffix = split_suffix(path.name)
    # Other formats' suffixes stay in the name, so that ct.nrrd and ct.mha do not meet in one output.
    base, ending = (stem, suffix) if format_by_name(path) == "nifti" else (path.name, ".nii.gz")
    names = {"uncertainty": f"{base}_uncertainty{ending}"}
    if scan.format != "nifti":
        names["nifti"] = base + ending
    if suffix.lower() in _DATA_SUFFIXES:
        names["data"] = stem + _DATA_SUFFIXES[suffix.lower()][scan.compressed]
    return {role: path.with_name(name) for role, name in names.items()}


def keep_apart(scans: Sequence[Scan]) -> None:
    """Give each scan a label of its own, and rename any companion that another scan's output is called."""
    own = frozenset(name for scan in scans for name in scan.file_names)
    names, labels, folders = Names(own), Names(own), Names(_folders(own))
    uncertainty_folders: dict[Path, Path] = {}
    for scan in scans:
        if scan.format == "dicom":
            scan.name = Path(labels.claim(scan.name.as_posix()))
            home = scan.name.parent
            if home not in uncertainty_folders:
                uncertainty_folders[home] = Path(folders.claim((home / UNCERTAINTY_FOLDER).as_posix()))
            if uncertainty_folders[home].name != UNCERTAINTY_FOLDER:
                scan.renamed = {"folder": uncertainty_folders[home]}
        scan.label, scan.found_names = str(scan.name), own
        for role, path in companions(scan, scan.name).items():
            if (name := names.claim(path.as_posix())) != path.as_posix():
                scan.renamed = {**scan.renamed, role: Path(name)}


def _folders(files: Iterable[str]) -> set[str]:
    homes = {PurePosixPath(home) for home in {name.rpartition("/")[0] for name in files}}
    return {str(folder) for home in homes for folder in (home, *home.parents)}
