"""The node's call into the core, and a process of its own to make it in."""

import ctypes
import multiprocessing
import os
import platform
import signal
import threading
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tqdm import tqdm

from monai_psl.errors import PslError
from monai_psl.io import Destination, find_scans
from monai_psl.node.config import Config
from monai_psl.node.loops import describe_fault
from monai_psl.node.rules import Rule


@dataclass(frozen=True)
class Outcome:
    failure: str = ""
    treatment: str = ""
    warnings: list[str] = field(default_factory=list)


class DenoiserDied(PslError):
    """The denoising process ended without an answer."""


class Denoiser:
    """Keeps every rule's model loaded. Making one raises if a model or a level is wrong."""

    def __init__(self, config: Config) -> None:
        from monai_psl.denoising import Level, load

        rules = [rule for rule in config.full_rules if not rule.skip]
        names = {rule.model for rule in rules}
        loaded = {name: load(name, device=config.device, precision=config.precision) for name in names}
        self._models = {rule: loaded[rule.model].at(Level(**rule.level)) for rule in rules}

    def denoise(self, rule: Rule, files: Iterable[Path], out: Path) -> Outcome:
        """Write the denoised series into `out`, under the names of `files`."""
        from monai_psl.denoising import denoise_scans

        model, found = self._models[rule], find_scans(files)
        if found.failed or not found.scans:
            reasons = [skip.reason for skip in found.failed or found.skipped]
            return Outcome(failure=reasons[0] if reasons else "its images are missing from the spool")
        summary = denoise_scans(found.scans, Destination(out), model)
        return Outcome(
            failure="; ".join(summary.failed.values()),
            treatment=f"{model.spec.method} at {model.level_text}",
            warnings=list(dict.fromkeys(warning for row in summary.rows for warning in row.warnings)),
        )

    def stop(self) -> None:
        """Work in this process cannot be interrupted."""


class DenoiserProcess:
    """A `Denoiser` in a child process, which is started again if it dies.

    A series that crashes a codec or exhausts the memory then cannot take the node with it, and a stop
    does not have to wait for a long series.

    Args:
        prepare: Called first in each new process.
    """

    def __init__(self, config: Config, prepare: Callable[[], None]) -> None:
        self._config, self._prepare, self._stopping = config, prepare, False
        self._start()

    def denoise(self, rule: Rule, files: Iterable[Path], out: Path) -> Outcome:
        if not self._process.is_alive() and not self._stopping:
            self._start()
        return self._ask((rule, list(files), out))

    def stop(self) -> None:
        self._stopping = True
        self._process.kill()
        self._process.join()

    def _start(self) -> None:
        # A fork would copy other threads' locks, and break CUDA.
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        process = context.Process(target=_answer_requests, args=(theirs, self._prepare), name="denoiser")
        with theirs:
            process.start()
        self._process = process
        try:
            if error := self._ask(self._config):
                raise error
        except BaseException:
            process.kill()
            process.join()
            raise

    def _ask(self, request: object) -> Any:
        try:
            if self._stopping:
                raise EOFError
            self._pipe.send(request)
            return self._pipe.recv()
        except (EOFError, OSError):
            self._process.kill()
            self._process.join()
            status = self._process.exitcode or 0
            how = f"with status {status}" if status >= 0 else f"by signal {-status}"
            hint = ", as happens when memory runs out" * (status == -9)
            raise DenoiserDied(f"the denoising process was ended {how}{hint}") from None


def _answer_requests(pipe: Connection, prepare: Callable[[], None]) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):  # systemd and Ctrl-C signal us too, but the node decides
        signal.signal(stop, signal.SIG_IGN)
    warnings.simplefilter("ignore")  # parsers quote headers
    tqdm.set_lock(threading.RLock())  # its own is a system semaphore, which a kill would leave behind
    threading.Thread(target=_end_with_parent, daemon=True).start()
    prepare()
    try:
        try:
            denoiser = Denoiser(pipe.recv())
        except (PslError, OSError) as error:
            pipe.send(error)
            return
        pipe.send(None)
        while True:
            request = pipe.recv()
            try:
                outcome = denoiser.denoise(*request)
            except Exception as error:
                outcome = Outcome(
                    failure=str(error) if isinstance(error, PslError) else describe_fault(error)
                )
            pipe.send(outcome)
            _return_freed_memory()
    except (EOFError, ConnectionError):  # the node is gone
        return


def _return_freed_memory() -> None:
    """The allocator keeps what was freed, which speeds up a series but is wasted between two."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
