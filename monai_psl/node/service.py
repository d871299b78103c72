"""The running node: its parts, their threads, and how they start and stop."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

from monai_psl.node.config import Config
from monai_psl.node.denoiser import Denoiser, DenoiserProcess
from monai_psl.node.ledger import Series, State
from monai_psl.node.loops import Loop
from monai_psl.node.peers import CONNECT_TIMEOUT_S
from monai_psl.node.pipeline import Pipeline
from monai_psl.node.receiver import Receiver
from monai_psl.node.sender import Sender
from monai_psl.node.spool import Spool
from monai_psl.node.worker import Worker

_CLOCK_S = 0.05
_IDLE_S = 0.25


class Node:
    """Runs from when it is made until its `with` block ends.

    Args:
        make_denoiser: Called once the spool is ours, and before any port is opened.
    """

    def __init__(self, config: Config, make_denoiser: Callable[[Config], Denoiser | DenoiserProcess]) -> None:
        self.config = config
        with ExitStack() as stack:
            self.spool = Spool(config.spool, config.min_free_mb)
            stack.callback(self.spool.ledger.close)
            denoiser = make_denoiser(config)
            stack.callback(denoiser.stop)
            self.pipeline = Pipeline(config, self.spool)
            self.worker = Worker(denoiser, self.spool, self.pipeline)
            self.senders = {
                name: Sender(peer, config, self.spool, self.pipeline)
                for name, peer in config.destinations.items()
            }
            self.receiver = Receiver(config, self.spool, self.pipeline)
            self._loops = [
                Loop("Housekeeping", self._keep_house, _CLOCK_S),
                Loop("Denoising", self.worker.step, _IDLE_S),
                *(Loop(f"Sending to {name}", each.step, _IDLE_S) for name, each in self.senders.items()),
            ]
            stack.callback(self._stop)
            self.pipeline.on_work = self._wake
            for loop in self._loops:
                loop.start()
            self.receiver.start()
            self._running = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def retry(self, key: str) -> None:
        """Try a failed series again, or a waiting one now."""
        self.pipeline.retry(key)
        self.worker.hurry(key)
        for sender in self.senders.values():
            sender.hurry(key)
        self._wake()

    def delays(self, series: Series) -> dict[str, str]:
        """Why a series is held up, for denoising or for each destination."""
        causes = {"Denoising": self.worker.delay(series.key)} if series.state == State.WAITING else {}
        if series.state == State.SENDING:
            causes = {name: self.senders[name].delay(series.key) for name in series.outstanding}
        return {place: cause for place, cause in causes.items() if cause}

    def faults(self) -> list[str]:
        """What keeps the node itself from taking or processing images."""
        faults = [f"{loop.name} is held up: {loop.fault}" for loop in self._loops if loop.fault]
        if not self.spool.has_room():
            faults.append("Images are refused: the spool's disk is full")
        return faults

    def _keep_house(self) -> bool:
        self.pipeline.settle(in_transit=self.receiver.series_in_transit())
        self.pipeline.expire()
        return False

    def _wake(self) -> None:
        for loop in self._loops:
            loop.wake()

    def _stop(self) -> None:
        for loop in self._loops:
            loop.stop()
        for sender in self.senders.values():
            sender.stop()
        self.worker.stop()
        self.receiver.stop()
        for loop in self._loops:
            if loop.is_alive():
                loop.join(CONNECT_TIMEOUT_S + 1)
