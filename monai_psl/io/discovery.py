"""Find the scans in files, trees of folders, archives and lists, by their content."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from monai_psl.errors import PslError, ScanError, UsageError
from monai_psl.io.encoding import Scale
from monai_psl.io.formats import open_volume
from monai_psl.io.naming import Names, archive_folders, keep_apart
from monai_psl.io.problems import NotEligible, Skip, reading, without_warnings
from monai_psl.io.scan import Domain, Scan
from monai_psl.io.shards import Shard
from monai_psl.io.sniffing import ARCHIVES, PICTURES, MayBeSlice, sniff
from monai_psl.io.sources import SourceFile
from monai_psl.io.suffixes import format_by_name, is_archive_name
from monai_psl.io.walking import BROKEN_LINK, HIDDEN_FOLDER, Source, Walk

if TYPE_CHECKING:
    from monai_psl.io.dicom.series import SeriesCollector

Progress = Callable[[str, int, int | None], object]
"""Takes the stage, how many of its items are done, and how many it has, if that is known."""


@dataclass
class Discovery:
    """What was found. Anything in `failed` should have been a scan, and makes the exit status 1.

    Attributes:
        elsewhere: How many scans and whole archives were left to other shards.
    """

    scans: list[Scan] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    failed: list[Skip] = field(default_factory=list)
    elsewhere: int = 0

    def skip_counts(self) -> dict[str, int]:
        """How many files were skipped for each reason, commonest first."""
        return dict(Counter(skip.reason for skip in self.skipped).most_common())

    def add(self, other: "Discovery") -> None:
        self.scans += other.scans
        self.skipped += other.skipped
        self.failed += other.failed

    @contextmanager
    def noting(self, path: Path) -> Iterator[None]:
        """Record why `path` is not used, and go on."""
        try:
            with reading(path):
                yield
        except ScanError as error:
            (self.skipped if isinstance(error, NotEligible) else self.failed).append(Skip(path, str(error)))


def find_scans(
    root: Source = (),
    *,
    list_file: Path | str | None = None,
    shard: Shard | None = None,
    domain: Domain = "hu",
    series: int | str | Sequence[int | str] | None = None,
    scale: Scale | None = None,
    include_own_output: bool = False,
    progress: Progress | None = None,
) -> Discovery:
    """Find every scan under `root`: a file, a folder, an archive, or several of them.

    Args:
        list_file: More inputs: one path a line, a table with an `image` column, or a Decathlon JSON.
        shard: Give only this share. Each scan, skip and failure is in exactly one shard.
        domain: "hu" finds CT; "grey" finds PNG and TIFF pictures.
        series: Keep only the DICOM series with these numbers or UIDs.
        scale: Slope and intercept from the files' values to HU, for files that are not in HU.
        include_own_output: Also take what monai-psl has denoised.
        progress: Is called for every file.
    """
    if scale is not None and not (len(scale) == 2 and scale[0] != 0 and all(map(math.isfinite, scale))):
        raise UsageError("the scale must be two finite numbers: a slope that is not 0, and an intercept")
    walk = Walk(root, list_file)
    search = _Search(domain, _chosen_series(series), scale, include_own_output, progress or (lambda *_: None))
    with without_warnings:
        found = search.run(walk, shard or Shard())
    inputs = walk.inputs()
    for scan in found.scans:
        scan.searched, scan.inputs, scan.scale = walk.searched, inputs, scale
        scan.alone = len(found.scans) + found.elsewhere == 1
    return found


def find_scan(root: Source, **options: object) -> Scan:
    """The one scan under `root`, with the options of `find_scans`. Raises if there is not exactly one."""
    found = find_scans(root, **options)  # type: ignore[arg-type]
    where = root if isinstance(root, str | os.PathLike) else "the given files"
    if found.failed:
        raise ScanError(f"{found.failed[0].path}: {found.failed[0].reason}")
    if not found.scans:
        raise PslError(f"no scan in {where}: {'; '.join(found.skip_counts()) or 'there are no files'}")
    if len(found.scans) > 1:
        labels = ", ".join(scan.label for scan in found.scans[:8])
        raise UsageError(f"{len(found.scans)} scans in {where} ({labels}); name one file, folder or series")
    return found.scans[0]


def _chosen_series(series: int | str | Sequence[int | str] | None) -> set[int | str] | None:
    if series is None:
        return None
    texts = [str(each).strip() for each in (series if isinstance(series, list | tuple | set) else [series])]
    for text in texts:
        if not re.fullmatch(r"[+-]?\d{1,64}|\d+(\.\d+){2,}", text):
            raise UsageError(f"{text!r} is neither a series number nor a Series Instance UID")
    return {text if "." in text else int(text) for text in texts}


@dataclass
class _Search:
    domain: Domain
    series: set[int | str] | None
    scale: Scale | None
    include_own_output: bool
    progress: Progress
    files_seen: int = 0

    def run(self, walk: Walk, shard: Shard) -> Discovery:
        """Every shard reads the headers and splits the scans alike. Only then are any pixels read."""
        archives: list[tuple[SourceFile, str]] = []
        shared = self._read_headers(walk, archives, walk.broken_links)
        shared.add(Discovery([], walk.skipped, walk.failed))
        shared.scans.sort(key=lambda scan: (scan.name.parent, scan.series_number or 0, scan.name))
        folders = archive_folders([file.name for file, _ in archives], shared.scans)

        # Archives that split evenly are dealt unopened, since a compressed tar has no headers to read alone.
        sizes, found = [file.size for file, _ in archives], Discovery()
        dealt_whole = shard.is_even(sizes)
        for (file, packing), folder, taken in zip(archives, folders, shard.takes(sizes), strict=True):
            if taken or not dealt_whole:
                (found if dealt_whole else shared).add(self._read_archive(file, packing, folder))
            else:
                found.elsewhere += 1
        keep_apart([*shared.scans, *found.scans])

        own = _own_scans(shared.scans, shard)
        found.elsewhere += len(shared.scans) - len(own)
        found.scans[:0] = own
        if shard.index == 0:
            found.skipped[:0], found.failed[:0] = shared.skipped, shared.failed
        self._check_values(found)
        if archives:
            from monai_psl.io.archives import close_archive, unpack_together

            close_archive()
            for scan in found.scans:
                unpack_together(scan.sources)
        return found

    def _count_file(self) -> None:
        self.files_seen += 1
        self.progress("Finding scans", self.files_seen, None)

    def _read_headers(
        self,
        sources: Iterable[SourceFile],
        archives: list[tuple[SourceFile, str]] | None = None,
        broken_links: Sequence[Path] = (),
    ) -> Discovery:
        found, suspects = Discovery(), []
        dicom: SeriesCollector | None = None
        for source in sources:
            self._count_file()
            with found.noting(source.path):
                try:
                    kind = sniff(source)
                except MayBeSlice:
                    suspects.append(source.path)
                    raise
                if kind in ARCHIVES:
                    if archives is None:
                        raise NotEligible("an archive in an archive; unpack the outer one if it holds scans")
                    archives.append((source, kind))
                    continue
                self._check_wanted(kind)
                if kind == "dicom":
                    dicom = dicom or self._collector()
                    dicom.add(source)
                    continue
                scan = open_volume(source, kind, self.scale)
                if scan.mark:
                    scan.mark.check_is_input(self.include_own_output)
                found.scans.append(scan)
        absent = [Skip(path, f"{path.name} is {BROKEN_LINK}") for path in broken_links]
        if dicom:
            found.scans += dicom.scans(found.skipped, found.failed, suspects, absent)
        for link in absent:
            is_scan = format_by_name(link.path) not in (None, *PICTURES) or is_archive_name(link.path)
            (found.failed if is_scan else found.skipped).append(Skip(link.path, BROKEN_LINK))
        data_files = {file for scan in found.scans if scan.format != "dicom" for file in scan.files}
        for skips in (found.skipped, found.failed):
            skips[:] = [skip for skip in skips if skip.path not in data_files]
        return found

    def _collector(self) -> "SeriesCollector":
        from monai_psl.io.dicom.series import SeriesCollector

        return SeriesCollector(
            scale=self.scale, chosen=self.series, include_own_output=self.include_own_output
        )

    def _check_wanted(self, kind: str) -> None:
        if self.domain == "hu" and kind in PICTURES:
            raise NotEligible("a PNG or TIFF picture, which has no HU; only a grey-level model reads those")
        if self.domain == "grey" and kind not in PICTURES:
            raise NotEligible("not a PNG or TIFF picture, which is what a grey-level model reads")
        if self.series is not None and kind != "dicom":
            raise NotEligible("not the chosen series")

    def _read_archive(self, file: SourceFile, packing: str, folder: str) -> Discovery:
        """Its scans are in its own order, in which it is quickest to read."""
        from monai_psl.io.archives import NO_FILE, Archive

        found, archive, names = Discovery(), Archive(file, packing), Names(ignore_case=True)
        with found.noting(file.path):
            members = []
            for member in archive.members():
                self.progress("Finding scans", self.files_seen, None)
                member.name = names.claim(f"{folder}/{member.inner}")
                if any(part.startswith(".") for part in member.inner.split("/")[:-1]):
                    found.skipped.append(Skip(member.path, HIDDEN_FOLDER))
                elif member.place == NO_FILE:
                    found.skipped.append(Skip(member.path, "a link in an archive, which is not followed"))
                else:
                    members.append(member)
            if not archive.by_name:
                raise NotEligible("an empty archive")
            members.sort(key=lambda member: member.place)
            found.add(self._read_headers(members))
            places = {id(member): member.place for member in members}
            found.scans.sort(key=lambda scan: min(places.get(id(source), 0) for source in scan.sources))
        return found

    def _check_values(self, found: Discovery) -> None:
        scans, found.scans = found.scans, []
        for done, scan in enumerate(scans, start=1):
            with found.noting(scan.sources[0].path):
                scan.check_values(scaled=self.scale is not None)
                found.scans.append(scan)
            scan.close()
            self.progress("Checking values", done, len(scans))


def _own_scans(scans: list[Scan], shard: Shard) -> list[Scan]:
    """Label maps look like scans until their pixels are read. Dealing like with like spreads them too."""
    if shard.count == 1:
        return scans
    alike = sorted(scans, key=lambda scan: (-sum(source.size for source in scan.sources), scan.name.name))
    taken = shard.takes([math.prod(scan.shape) for scan in alike])
    own = {id(scan) for scan, is_own in zip(alike, taken, strict=True) if is_own}
    return [scan for scan in scans if id(scan) in own]
