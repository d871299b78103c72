"""The engine of inference. One iteration streams one scan from its files to its output."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from monai.engines import Evaluator

from monai_psl.engines.console import Console, counted
from monai_psl.engines.inferer import DenoisedSlab, ScanInferer
from monai_psl.engines.job import InferenceJob
from monai_psl.engines.scans import ScanDataset
from monai_psl.errors import PslError, ScanError, UsageError
from monai_psl.io import Derivation, Destination, Scan, is_written, open_writer
from monai_psl.models import weights_hash
from monai_psl.networks import Denoiser


@dataclass
class Summary:
    """What became of each scan, by its label."""

    done: list[str] = field(default_factory=list)
    done_before: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    warnings: dict[str, list[str]] = field(default_factory=dict)
    skipped_files: int = 0

    def __str__(self) -> str:
        extras = {
            f"{len(self.done_before)} already written": self.done_before,
            f"{len(self.failed)} failed": self.failed,
            f"{counted(self.skipped_files, 'file')} skipped": self.skipped_files,
        }
        return ", ".join(
            [f"{counted(len(self.done), 'scan')} denoised", *(k for k, v in extras.items() if v)]
        )


class ScansFailed(PslError):
    """Some scans of a batch failed. The others are done, as `summary` says."""

    def __init__(self, summary: Summary) -> None:
        super().__init__("\n".join([f"{summary}:", *(f"  {k}: {why}" for k, why in summary.failed.items())]))
        self.summary = summary


class ScanEvaluator(Evaluator):
    """Denoises each scan and commits it whole. A scan that fails is recorded, and the rest go on.

    With `job.distributed`, each of torchrun's processes takes its share of the scans.
    """

    def __init__(
        self,
        *,
        job: InferenceJob,
        dataset: ScanDataset,
        network: Denoiser,
        inferer: ScanInferer,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(job.torch_device, (), val_handlers=val_handlers, decollate=False)
        self.logger.disabled = True  # it would repeat every error that the user is told of
        self.job, self.dataset, self.network, self.inferer = job, dataset, network, inferer
        self.console = Console(job.quiet)

    def run(self, global_epoch: int = 1) -> Summary:  # type: ignore[override]
        """Raises `ScansFailed`, at the end, unless every scan is done."""
        if self.job.output_dir is None:
            raise UsageError("No output was given. Name a folder with --output_dir.")
        self.output_dir = self.job.output_dir
        self.dataset.report(self.job.console)
        found = self.dataset.found
        self.summary = Summary(skipped_files=len(found.skipped))
        if self.job.rank == 0:
            self.summary.failed = {str(skip.path): skip.reason for skip in found.failed}
        self.data_loader = _share(found.scans, self.job.rank, self.job.world_size)
        self.state.epoch_length = len(self.data_loader)
        with self.job.console.bar("Denoising", sum(scan.shape[0] for scan in self.data_loader)) as self.bar:
            if self.data_loader:
                super().run(global_epoch)
        if self.summary.failed:
            raise ScansFailed(self.summary)
        self.console.say(f"{self.summary}. The output is in {self.output_dir}.")
        return self.summary

    def _process(self, scan: Scan) -> bool:
        """Do one scan. False if an earlier run has done it."""
        job = self.job
        destination = Destination(self.output_dir, job.format, job.overwrite, job.keep_private)
        denoised = Derivation(
            "denoised",
            job.spec.method,
            weights_hash(job.bundle_root),
            self.inferer.strength,
            settings=self.inferer.settings,
        )
        wanted = {"image": denoised}
        if job.uncertainty:
            wanted["uncertainty"] = replace(denoised, kind="uncertainty")
        missing = {k: v for k, v in wanted.items() if not is_written(scan, destination, v)}
        if not missing:
            return False
        with ExitStack() as stack:
            writers = {k: stack.enter_context(open_writer(scan, destination, v)) for k, v in missing.items()}
            for slab in self._stream(scan):
                for part, writer in writers.items():
                    writer.write(getattr(slab, part))
        return True

    def _stream(self, scan: Scan) -> Iterator[DenoisedSlab]:
        for slab in self.inferer.stream(scan, self.network, uncertainty=self.job.uncertainty):
            warning = self.inferer.warning(slab.noise)
            if warning and warning not in self.summary.warnings.get(scan.label, []):
                self.summary.warnings.setdefault(scan.label, []).append(warning)
                self.console.warn(f"Warning: {scan.label}: {warning}.")
            yield slab
            self.bar.update(len(slab.image))

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Any]:
        scan: Scan = batchdata
        end = self.bar.n + scan.shape[0]
        try:
            (self.summary.done if self._process(scan) else self.summary.done_before).append(scan.label)
        except (ScanError, OSError) as error:
            self.summary.failed[scan.label] = str(error)
        finally:
            scan.close()
        self.bar.update(end - self.bar.n)
        return {"scan": scan}


def _share(scans: Sequence[Scan], rank: int, world_size: int) -> list[Scan]:
    """This process's scans. Every process works out the same split, so they need not talk."""
    slices, mine = [0] * world_size, []
    for scan in scans:
        least_busy = slices.index(min(slices))
        slices[least_busy] += scan.shape[0]
        if least_busy == rank:
            mine.append(scan)
    return mine
