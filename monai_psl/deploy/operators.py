"""Operators that run the core's batch loop, so they give the command line's pixels at its speed."""

from pathlib import Path
from threading import Event
from typing import Any

from monai.deploy.core import ConditionType, Fragment, Operator, OperatorSpec
from monai.deploy.operators import DICOMDataLoaderOperator

from monai_psl.catalog import DEFAULT_MODEL
from monai_psl.denoising import Summary, load
from monai_psl.denoising.cohort import Cohort
from monai_psl.deploy.selection import find_model, select_scans
from monai_psl.errors import PslError
from monai_psl.io import Discovery, output_paths

DENOISED_FILES = "denoised_files"
SELECTED_SERIES = "study_selected_series_list"
_MODEL_OPTIONS = ("dose_gain", "noise_hu", "strength", "device", "precision")


class DenoiseFolderOperator(Operator):
    """Denoises every CT series in a folder, and writes each as a derived series. It needs a `CountCondition`.

    Named output:
        denoised_files: a list of paths. It need not be connected.

    Args:
        model: a shipped model's name, a trained one's folder, or a folder that holds one such.
        stopping: once this is set, no further scan is begun.
        options: those of `monai_psl.denoise` for a path, such as `dose_gain`, `device` and `overwrite`.

    Attributes:
        summary: what has become of each scan so far.

    Raises:
        PslError: from the app's `run`, if no scan is found, or once the others are written if one fails.
    """

    def __init__(
        self,
        fragment: Fragment,
        *conditions: Any,
        input_folder: str | Path,
        output_folder: str | Path,
        model: str | Path = DEFAULT_MODEL,
        stopping: Event | None = None,
        name: str = "denoise",
        **options: Any,
    ) -> None:
        for_model = {name: options.pop(name) for name in _MODEL_OPTIONS if name in options}
        self._model, self._stopping = load(find_model(model), **for_model), stopping or Event()
        self._cohort = Cohort.from_options(dataset_dir=input_folder, output_dir=output_folder, **options)
        self.summary = Summary()
        super().__init__(fragment, *conditions, name=name)

    def setup(self, spec: OperatorSpec) -> None:
        spec.output(DENOISED_FILES).condition(ConditionType.NONE)

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        found, self.summary = self._find(op_input), Summary()
        for row in self._cohort.rows(self._model, found):
            self.summary.rows.append(row)
            if self._stopping.is_set():
                raise PslError("Stopped before every scan was denoised.")
        self._cohort.conclude(self.summary, self._model)
        destination, derivation = self._cohort.destination, self._model.derivation
        files = [file for scan in found.scans for file in output_paths(scan, destination, derivation)]
        op_output.emit(files, DENOISED_FILES)

    def _find(self, op_input: Any) -> Discovery:
        return self._cohort.find(self._model.spec.domain)


class DenoiseSeriesOperator(DenoiseFolderOperator):
    """The same for only the series that `DICOMSeriesSelectorOperator` chose.

    Give it the loader's `input_folder`: it reads each series from there, whole, with the slices at repeated
    positions that the loader drops.

    Named input:
        study_selected_series_list: from the selector.
    """

    def setup(self, spec: OperatorSpec) -> None:
        spec.input(SELECTED_SERIES)
        super().setup(spec)

    def _find(self, op_input: Any) -> Discovery:
        datasets = [
            instance.get_native_sop_instance()
            for study in op_input.receive(SELECTED_SERIES)
            for selected in study.selected_series
            for instance in selected.series.get_sop_instances()
        ]
        if not datasets:
            raise PslError("The series selector chose no series. Check its rules against the study.")
        instance_uids = {Path(dataset.filename): dataset.SOPInstanceUID for dataset in datasets}
        return select_scans(super()._find(op_input), instance_uids)


class DenoisedSeriesLoaderOperator(DICOMDataLoaderOperator):
    """Loads what was denoised, so that the rest of an app can follow as if after the SDK's loader.

    Named input:
        denoised_files: from either denoising operator.

    Named output:
        dicom_study_list: for a `DICOMSeriesSelectorOperator`.
    """

    def setup(self, spec: OperatorSpec) -> None:
        spec.input(DENOISED_FILES)
        spec.output(self.output_name)

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        op_output.emit(self._load_data(op_input.receive(DENOISED_FILES)), self.output_name)
