import json
import re
import shutil
from pathlib import Path

import pytest
from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Operator
from monai.deploy.operators import DICOMDataLoaderOperator, DICOMSeriesSelectorOperator

from monai_psl.deploy.operators import DenoisedSeriesLoaderOperator, DenoiseSeriesOperator
from monai_psl.errors import PslError


class Collect(Operator):
    def setup(self, spec):
        spec.input("studies")

    def compute(self, op_input, op_output, context):
        self.studies = op_input.receive("studies")


def run_own_app(study, **conditions):
    """Loader, selector, denoiser, and a step that takes the denoised series further."""
    rules = json.dumps({"selections": [{"name": "chosen", "conditions": conditions}]})
    app = Application(["app"])
    steps = [
        DICOMDataLoaderOperator(app, CountCondition(app, 1), input_folder=study, name="load"),
        DICOMSeriesSelectorOperator(app, rules=rules, name="select"),
        DenoiseSeriesOperator(app, input_folder=study, output_folder="out", model="psl"),
        DenoisedSeriesLoaderOperator(app, name="reload"),
        Collect(app, name="collect"),
    ]
    app.add_flow(steps[0], steps[1], {("dicom_study_list", "dicom_study_list")})
    for before, after in zip(steps[1:-1], steps[2:], strict=True):
        app.add_flow(before, after)
    app.run()
    return steps[-1].studies


def test_only_the_selected_series_is_written_and_with_the_slices_that_the_loader_drops(
    study, assert_as_command_line
):
    (passed_on,) = run_own_app(study, SeriesNumber=2)
    assert_as_command_line(study, "out", "--model", "psl", "--series", 2, files=4)
    (series,) = passed_on.get_all_series()
    assert series.get_sop_instances()[0].get_native_sop_instance().ImageType[0] == "DERIVED"


def test_a_series_that_was_exported_twice_is_written_once(study):
    shutil.copytree(study / "plain", study / "again")
    run_own_app(study, SeriesNumber=1)
    assert len(list(Path("out").rglob("*.dcm"))) == 4


def test_damage_matters_only_in_the_selected_series(study):
    (study / "plain/0002.dcm").write_bytes(b"the loader passes over this file")
    run_own_app(study, SeriesNumber=2)
    with pytest.raises(PslError, match="0002.dcm"):
        run_own_app(study, SeriesNumber=1)
    assert not Path("out/plain").exists()


def test_an_empty_selection_is_an_error(study):
    with pytest.raises(PslError, match="chose no series"):
        run_own_app(study, Modality="MR")


def test_the_documented_app_runs(study, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/deploy.md").read_text()
    (snippet,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.setattr("sys.argv", ["app.py", "-i", str(study), "-o", "out", "-l", "error"])
    exec(snippet, {"__name__": "__main__"})
    assert len(list(Path("out").rglob("*.dcm"))) == 8
