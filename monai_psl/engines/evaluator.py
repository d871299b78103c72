"""The core's batch loop as a MONAI engine, to which handlers can be attached."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai.engines import Evaluator

from monai_psl.denoising import Cohort, Summary
from monai_psl.engines.inferer import ScanInferer
from monai_psl.engines.trainer import without_errors
from monai_psl.models import weights_hash
from monai_psl.networks import Denoiser


class ScanEvaluator(Evaluator):
    """One iteration takes one scan from its files to its output, and gives its `ScanResult` as "result".

    Args:
        dataset: the scans, and where their outputs go.
        bundle_root: the folder of the network's weights, which the outputs' headers name.
    """

    def __init__(
        self,
        *,
        dataset: Cohort,
        network: Denoiser,
        inferer: ScanInferer,
        bundle_root: str | Path,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        device = next(network.parameters()).device
        super().__init__(device, (), val_handlers=val_handlers, decollate=False)
        self.logger.addFilter(without_errors)
        self.dataset, self.network = dataset, network
        self.model = inferer.model(network, weights_hash(Path(bundle_root)))

    def run(self, global_epoch: int = 1) -> Summary:  # type: ignore[override]
        """Raises `ScansFailed`, at the end, unless every scan is written."""
        self.summary = Summary()
        self.data_loader = self.dataset.rows(self.model)
        self.state.epoch_length = None
        super().run(global_epoch)
        return self.dataset.conclude(self.summary, self.model)

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Any]:
        self.summary.rows.append(batchdata)
        return {"result": batchdata}
