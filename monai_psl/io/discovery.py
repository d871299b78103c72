"""Find the scans in a file, a tree of folders or a list of files, by their content."""

import math
import os
import warnings
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from monai_psl.errors import PslError, ScanError, UsageError
from monai_psl.io import nifti
from monai_psl.io.calibration import check_calibration
from monai_psl.io.dicom.files import looks_like_dicom
from monai_psl.io.dicom.series import SeriesCollector
from monai_psl.io.encoding import Scale
from monai_psl.io.itk_formats import ItkScan
from monai_psl.io.pictures import PictureScan
from monai_psl.io.scan import Domain, NotEligible, Scan, Skip, damaged, reading
from monai_psl.io.staging import STAGING_PREFIX
from monai_psl.io.suffixes import format_by_name
from monai_psl.io.volume import VolumeScan

Source = Path | str | Iterable[Path | str]

_PICTURES = ("png", "tiff")
_MAGIC = {
    b"NRRD000": "nrrd",
    b"ObjectType": "metaimage",
    b"NDims": "metaimage",
    b"\x89PNG": "png",
    b"II*\0": "tiff",
    b"MM\0*": "tiff",
    b"II+\0": "tiff",
}


@dataclass
class Discovery:
    """What was found. Anything in `failed` should have been a scan, and makes the exit status 1."""

    scans: list[Scan] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    failed: list[Skip] = field(default_factory=list)

    def skip_counts(self) -> dict[str, int]:
        """How many files were skipped for each reason, commonest first."""
        return dict(Counter(skip.reason for skip in self.skipped).most_common())


def find_scans(
    root: Source,
    *,
    domain: Domain = "hu",
    series: int | Sequence[int] | None = None,
    scale: Scale | None = None,
    include_own_output: bool = False,
) -> Discovery:
    """Find every scan under `root`: a file, a folder, or a list of them.

    Args:
        domain: "hu" finds CT; "grey" finds PNG and TIFF pictures.
        series: Keep only the DICOM series with these numbers.
        scale: Slope and intercept from the files' values to HU, for files that are not in HU.
        include_own_output: Also take what monai-psl has denoised.
    """
    if scale is not None and not (len(scale) == 2 and scale[0] != 0 and all(map(math.isfinite, scale))):
        raise UsageError("the scale must be two finite numbers: a slope that is not 0, and an intercept")
    given = [Path(root)] if isinstance(root, str | os.PathLike) else [Path(path) for path in root]
    for path in given:
        if not path.exists():
            raise UsageError(f"{path} does not exist")
    if not given:
        return Discovery()
    if len(given) > 1:
        given = list(dict.fromkeys(Path(os.path.abspath(path)) for path in given))  # noqa: PTH100
    searched = given[0] if len(given) == 1 else Path(os.path.commonpath(given))
    base = searched if searched.is_dir() else searched.parent
    numbers = None if series is None else {series} if isinstance(series, int) else set(series)

    found = Discovery()
    dicom = SeriesCollector(base, scale=scale, numbers=numbers, include_own_output=include_own_output)
    with warnings.catch_warnings(action="ignore"):  # parsers warn of every oddity, and may quote patients
        for path in (file for top in given for file in _walk(top, found, set())):
            try:
                with reading(path):
                    kind = _sniff(path, dicom)
                    _check_wanted(kind, domain, numbers)
                    if kind == "dicom":
                        dicom.add(path)
                        continue
                    scan: Scan = _open_volume(path, kind, scale, include_own_output)
                scan.name = path.relative_to(base)
                scan.label = str(scan.name)
                found.scans.append(scan)
            except NotEligible as reason:
                found.skipped.append(Skip(path, str(reason)))
            except ScanError as error:
                found.failed.append(Skip(path, str(error)))
        found.scans += dicom.scans(found.skipped, found.failed)
    data_files = {file for scan in found.scans for file in scan.files}
    found.skipped = [skip for skip in found.skipped if skip.path not in data_files]
    found.scans.sort(key=lambda scan: (scan.name.parent, scan.series_number or 0, scan.name))
    for scan in found.scans:
        scan.root, scan.searched, scan.alone = base, searched, len(found.scans) == 1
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


def _walk(path: Path, found: Discovery, visited: set[tuple[int, int]]) -> Iterator[Path]:
    """Regular files in name order. Links are followed, to each folder once."""
    try:
        if path.is_file():
            yield path
        elif not path.is_dir():
            found.skipped.append(Skip(path, "a broken link, pipe or device"))
        elif not path.name.startswith(STAGING_PREFIX):
            state = path.stat()
            if (state.st_dev, state.st_ino) not in visited:
                visited.add((state.st_dev, state.st_ino))
                for child in sorted(path.iterdir(), key=lambda child: child.name):
                    yield from _walk(child, found, visited)
    except OSError as error:
        found.failed.append(Skip(path, f"cannot be read: {error.strerror}"))


def _sniff(path: Path, dicom: SeriesCollector) -> str:
    with path.open("rb") as file:
        start = file.read(4096)
    if looks_like_dicom(start):
        return "dicom"
    if start.startswith(nifti.GZIP_MAGIC):
        with suppress(zlib.error):
            if nifti.header_class(zlib.decompressobj(31).decompress(start, 544)):
                return "nifti"
    elif nifti.header_class(start):
        return "nifti"
    for magic, kind in _MAGIC.items():
        if start.startswith(magic):
            return kind
    if path.name.startswith("."):
        raise NotEligible("a hidden system file")
    named = format_by_name(path)
    if named == "metaimage" and b"ElementDataFile" in start:
        return named
    if named in ("nifti", "nrrd", "metaimage"):
        raise damaged(path, "its content is not what its name says")
    if named == "dicom" or not start:
        dicom.suspect(path)
    if start.startswith((b"PK\3\4", nifti.GZIP_MAGIC, b"7z\xbc\xaf")):
        raise NotEligible("an archive; unpack it first if it holds scans")
    if start[344:348] == b"ni1\0" or path.suffix.lower() == ".hdr":
        raise NotEligible("an Analyze or two-file NIfTI header; convert the pair to .nii")
    raise NotEligible("not an image in a known format" if start else "an empty file")


def _check_wanted(kind: str, domain: Domain, numbers: set[int] | None) -> None:
    if domain == "hu" and kind in _PICTURES:
        raise NotEligible("a PNG or TIFF picture, which has no HU; only a grey-level model reads those")
    if domain == "grey" and kind not in _PICTURES:
        raise NotEligible("not a PNG or TIFF picture, which is what a grey-level model reads")
    if numbers is not None and kind != "dicom":
        raise NotEligible("not the chosen series")


def _open_volume(path: Path, kind: str, scale: Scale | None, include_own_output: bool) -> VolumeScan:
    scan: VolumeScan
    if kind == "nifti":
        scan = nifti.NiftiScan(path, scale)
    else:
        scan = (PictureScan if kind in _PICTURES else ItkScan)(path, kind, scale)
    if scan.mark:
        scan.mark.check_is_input(include_own_output)
    if scale is None and kind not in _PICTURES and scan.derived != "denoised":
        try:
            check_calibration(scan.chunks())
        finally:
            scan.close()
    return scan
