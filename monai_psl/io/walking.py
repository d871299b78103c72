"""From inputs and lists to files, each with its output's path."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from monai_psl.errors import UsageError
from monai_psl.io.naming import Names, path_parts
from monai_psl.io.problems import Skip
from monai_psl.io.sources import DiskFile
from monai_psl.io.staging import STAGING_PREFIX
from monai_psl.paths import user_path

Source = os.PathLike | str | Iterable[os.PathLike | str]

BROKEN_LINK = "a link whose file is absent; in a DataLad dataset, fetch it with datalad get"
HIDDEN_FOLDER = "in a hidden folder, which is searched only if it is named as an input"


class Walk:
    """The regular files of some inputs, each once, in name order. Links are followed.

    Attributes:
        searched: The one input, or the folder that holds them all.
        broken_links: Links whose files are absent, as in a DataLad dataset before `datalad get`.
    """

    def __init__(self, root: Source, list_file: Path | str | None) -> None:
        self.skipped: list[Skip] = []
        self.failed: list[Skip] = []
        self.broken_links: list[Path] = []
        names = [root] if isinstance(root, str | os.PathLike) else root
        given = [_folder_of_index(user_path(name)) for name in names]
        if len(given) == 1 and list_file is None and not os.path.lexists(given[0]):
            raise UsageError(f"{given[0]} does not exist")
        if len(given) > 1 or list_file is not None:
            given = list(dict.fromkeys(map(_absolute, given)))
        self.searched = _common(given)
        base = self.searched if os.path.isdir(self.searched) else self.searched.parent  # noqa: PTH112
        self._tops = {path: _name(path, base) for path in given}
        self._labels: set[Path] = set()
        if list_file is not None:
            self._add_list(_absolute(user_path(list_file)))
        self._seen: set[Path] = set()
        self._names = Names()

    def inputs(self) -> frozenset[str]:
        """Where the inputs really are, and where their links are."""
        paths = list(filter(os.path.lexists, [*self._tops, *self._labels]))
        return frozenset({*map(os.path.realpath, paths), *map(real_place, paths)})

    def __iter__(self) -> Iterator[DiskFile]:
        for path, name in self._tops.items():
            if os.path.lexists(path):
                yield from self._walk(path, name, set())
            else:
                self.failed.append(Skip(path, "it does not exist"))

    def _add_list(self, path: Path) -> None:
        from monai_psl.io.lists import read_list

        listed = read_list(path)
        self.skipped += listed.blanks
        self.searched = _common([*self._tops, path.parent])
        images = {image: _absolute(_folder_of_index(image)) for image in listed.images}
        names = {top: _name(Path(os.path.normpath(top)), path.parent) for top in images.values()}
        self._tops = {**names, **self._tops}
        self._labels = set(map(_absolute, listed.labels)) - set(self._tops)

    def _walk(self, path: Path, name: str, visited: set[tuple[int, int]]) -> Iterator[DiskFile]:
        if path in self._labels:
            self.skipped.append(Skip(path, "a label, as the list says"))
            return
        if len(self._tops) > 1:  # which may overlap
            if path in self._seen:
                return
            self._seen.add(path)
        try:
            state = path.stat()
            if stat.S_ISREG(state.st_mode):
                yield DiskFile(path, self._names.claim(name), state)
            elif not stat.S_ISDIR(state.st_mode):
                self.skipped.append(Skip(path, "a broken link, pipe or device"))
            elif path.name.startswith(".") and path not in self._tops:
                # Git and DVC keep second copies there, and so do the trash and snapshots.
                self.skipped.append(Skip(path, HIDDEN_FOLDER))
            elif (state.st_dev, state.st_ino) not in visited:
                visited.add((state.st_dev, state.st_ino))
                for child in sorted(os.listdir(path)):  # noqa: PTH208
                    if not child.startswith(STAGING_PREFIX):
                        yield from self._walk(path / child, f"{name}/{child}" if name else child, visited)
            elif not path.parent.resolve().is_relative_to(path.resolve()):  # a loop leaves nothing out
                self.skipped.append(Skip(path, "a folder that was searched under another name"))
        except OSError as error:
            is_absent = os.path.islink(path) and not isinstance(error, PermissionError)  # noqa: PTH114
            if is_absent and path not in self._tops:
                self.broken_links.append(path)
            else:
                self.failed.append(
                    Skip(path, BROKEN_LINK if is_absent else f"cannot be read: {error.strerror}")
                )


def real_place(path: Path) -> str:
    """The path with its folders' links resolved, but not its own."""
    return os.path.join(os.path.realpath(path.parent), path.name)  # noqa: PTH118


def _folder_of_index(path: Path) -> Path:
    """A DICOMDIR stands for its folder. What it lists is often absent, or spelt in another case."""
    return path.parent if path.stem.upper() == "DICOMDIR" and os.path.isfile(path) else path  # noqa: PTH113


def _absolute(path: Path) -> Path:
    """Links stay as they are, except before `..`, which the system takes from where a link leads."""
    path = path.absolute()
    if ".." not in path.parts:
        return path
    tidy = Path(os.path.normpath(path))
    if not os.path.lexists(path):
        return tidy
    real = real_place(path)
    return tidy if os.path.realpath(tidy) == os.path.realpath(real) else Path(os.path.normpath(real))


def _common(paths: list[Path]) -> Path:
    try:
        return paths[0] if len(paths) == 1 else Path(os.path.commonpath(paths))
    except ValueError:  # there are none, or they are on several drives
        return Path()


def _name(path: Path, base: Path) -> str:
    """Its path from `base`. For a path outside, from the nearest folder that holds both."""
    home = next((folder for folder in (base, *base.parents) if path.is_relative_to(folder)), None)
    return "/".join(path_parts((path.relative_to(home) if home else path).as_posix()))
