import json

import numpy as np
import pytest

import monai_psl
from monai_psl.cli import main
from tests.io.builders import series


@pytest.fixture
def export(tmp_path):
    hu = np.random.default_rng(0).normal(40, 20, (3, 96, 128))
    series(tmp_path / "ct", hu, PatientName="Doe^Jane", PatientID="ID4711", ConvolutionKernel="B30f")
    (tmp_path / "notes.txt").write_text("hello")
    return tmp_path


def test_the_table_shows_scans_and_skips_but_no_patient(export, capsys):
    assert main(["inspect", str(export)]) == 0
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("ct/series-1", "128x96x3", "0.7", "B30f", "notes.txt"))
    assert "Doe" not in shown and "ID4711" not in shown


def test_json_has_the_measured_noise_and_a_failure_sets_the_status(export, capsys):
    broken = series(export / "broken")[0]
    broken.write_bytes(broken.read_bytes()[:-9])
    assert main(["inspect", str(export), "--json"]) == 1
    shown = json.loads(capsys.readouterr().out)
    assert shown["scans"][0]["noise_hu"] == pytest.approx(20, rel=0.15)
    assert shown["skipped"] == [{"path": "notes.txt", "reason": "not an image in a known format"}]
    assert shown["failed"][0]["path"] == "broken/0001.dcm"


def test_finding_nothing_sets_the_status(tmp_path, capsys):
    assert main(["inspect", str(tmp_path)]) == 1
    assert "No CT scan" in capsys.readouterr().out


def test_the_function_gives_the_same_facts(export, monkeypatch):
    monkeypatch.setenv("HOME", str(export))
    found = monai_psl.inspect("~")
    assert [(scan.slices, scan.kernel) for scan in found.scans] == [(3, "B30f")]
    assert [str(skip.path) for skip in found.skipped] == ["notes.txt"]
