"""The core's batch loop as a MONAI engine, to which handlers can be attached."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from monai.engines import Evaluator

from monai_psl.denoising import Summary
from monai_psl.denoising.cohort import Cohort
from monai_psl.engines.inferer import ScanInferer
from monai_psl.engines.job import InferenceJob
from monai_psl.models import weights_hash
from monai_psl.networks import Denoiser


class ScanEvaluator(Evaluator):
    """One iteration takes one scan from its files to its output, and gives its `ScanResult` as "result"."""

    def __init__(
        self,
        *,
        job: InferenceJob,
        dataset: Any,
        network: Denoiser,
        inferer: ScanInferer,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(job.torch_device, (), val_handlers=val_handlers, decollate=False)
        self.logger.disabled = True  # it would repeat every error that the user is told of
        self.cohort = Cohort(**{field.name: getattr(job, field.name) for field in fields(Cohort)})
        self.dataset, self.network = dataset, network
        self.model = inferer.model(network, weights_hash(job.bundle_root))

    def run(self, global_epoch: int = 1) -> Summary:  # type: ignore[override]
        """Raises `ScansFailed`, at the end, unless every scan is written."""
        self.summary = Summary()
        self.data_loader = self.cohort.rows(self.model, self.dataset.found)
        self.state.epoch_length = None
        super().run(global_epoch)
        return self.cohort.conclude(self.summary)

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Any]:
        self.summary.rows.append(batchdata)
        return {"result": batchdata}
