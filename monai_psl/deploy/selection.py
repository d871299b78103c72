"""From what the SDK points at to our own scans and models."""

from collections.abc import Mapping
from pathlib import Path

from monai_psl.catalog import BUNDLES, METADATA_FILE, WEIGHTS_FILE, model_folder
from monai_psl.errors import UsageError
from monai_psl.io import Discovery, Scan, Skip
from monai_psl.io.dicom.scan import DicomScan


def find_model(model: str | Path) -> Path:
    """A model's folder, from its name, the folder, its weights file, or a repository that holds it alone."""
    path = Path(model)
    if model in BUNDLES or (path / METADATA_FILE).is_file():
        return model_folder(model)
    if path.is_file() and path.absolute().match(str(WEIGHTS_FILE)):
        return model_folder(path.absolute().parents[1])
    inside = sorted(metadata.parents[1] for metadata in path.glob(f"*/{METADATA_FILE}"))
    if len(inside) > 1:
        raise UsageError(f"{path} holds several models. Name one: {', '.join(map(str, inside))}.")
    return model_folder(inside[0] if inside else model)


def select_scans(found: Discovery, instance_uids: Mapping[Path, str]) -> Discovery:
    """The whole of each scan that has one of these files, since the SDK's loader may have dropped others.

    Damage to a series that was not selected is no failure.
    """
    chosen = {file.resolve() for file in instance_uids}
    # Of two copies of a file, the loader and our discovery may each have kept a different one.
    uids = set(filter(None, instance_uids.values()))
    scans: list[Scan] = [
        scan
        for scan in found.scans
        if isinstance(scan, DicomScan)
        and any(each.sop_instance in uids or each.path.resolve() in chosen for each in scan.instances)
    ]
    skipped = [skip for skip in found.skipped if skip.path.resolve() in chosen]
    known = [*(skip.path for skip in skipped), *(file for scan in scans for file in scan.files)]
    if lost := chosen - {file.resolve() for file in known}:
        return Discovery(scans, skipped, found.failed or [Skip(min(lost), "it is not in input_folder")])
    return Discovery(scans, skipped, [])
