"""Takes the waiting series to the denoiser, one at a time."""

import errno
import logging
import os
import time
from dataclasses import dataclass
from pathlib import Path

from monai_psl.io.staging import sync_to_disk
from monai_psl.node.denoiser import Denoiser, DenoiserDied, DenoiserProcess, Outcome
from monai_psl.node.header import without_quotations
from monai_psl.node.loops import Backoff, describe_fault
from monai_psl.node.pipeline import Job, Pipeline
from monai_psl.node.spool import Spool

MAX_CRASHES = 3

_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))

log = logging.getLogger(__name__)


@dataclass
class _Setback(Backoff):
    crashes: int = 0


class Worker:
    """`current` is the key of the series that is being denoised."""

    def __init__(self, denoiser: Denoiser | DenoiserProcess, spool: Spool, pipeline: Pipeline) -> None:
        self._denoiser, self._spool, self._pipeline = denoiser, spool, pipeline
        self._setbacks: dict[str, _Setback] = {}
        self._stopping = False
        self.current: str | None = None

    def step(self) -> bool:
        """Try the oldest series that is due. Returns whether there was one."""
        job = self._pipeline.next_job(lambda key: self._setbacks.get(key, _Setback()).is_due())
        if job is None:
            return False
        key = self.current = job.series.key
        setback = self._setbacks.pop(key, _Setback())
        try:
            failure = self._attempt(job)
        except DenoiserDied as error:
            failure = str(error)
            setback.crashes += 1
            may_pass = setback.crashes < MAX_CRASHES
        else:
            may_pass = any(words in failure for words in _NO_ROOM)
        finally:
            self.current = None
        if not failure or self._stopping:
            return True
        if may_pass:
            setback.fail(failure, time.monotonic())
            self._setbacks[key] = setback
            log.warning("%s waits: %s; next try in %g s", job.series, failure, setback.wait_s)
        else:
            self._pipeline.fail_job(job, failure)
        return True

    def delay(self, key: str) -> str:
        """Why a series has not been denoised yet, if a try has failed."""
        return self._setbacks.get(key, _Setback()).cause

    def hurry(self, key: str) -> None:
        self._setbacks.get(key, _Setback()).due = 0

    def stop(self) -> None:
        self._stopping = True
        self._denoiser.stop()

    def _attempt(self, job: Job) -> str:
        """Why it failed, or nothing."""
        started = time.monotonic()
        with self._spool.draft() as draft:
            outcome = self._denoise(job, draft)
            if outcome.failure:
                return without_quotations(outcome.failure)
            self._pipeline.finish_job(
                job,
                draft,
                treatment=outcome.treatment,
                warnings=outcome.warnings,
                seconds=time.monotonic() - started,
            )
        return ""

    def _denoise(self, job: Job, draft: Path) -> Outcome:
        try:
            draft.mkdir(mode=0o700)
            outcome = self._denoiser.denoise(job.rule, job.images.values(), draft)
            for path in (*draft.iterdir(), draft):
                sync_to_disk(path)
        except OSError as error:
            return Outcome(failure=describe_fault(error))
        return outcome
