"""Slabs side by side, each on one thread.

PyTorch's own threads spin while they wait for each other, which is ruinous on a shared machine. Workers of
one thread each never wait, and their results do not depend on how many there are.
"""

import functools
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from threading import Barrier

import torch

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # cgroup v2, and v1


def allowed_cores() -> int:
    """PyTorch's number of threads, within what a scheduler's affinity and a container's quota allow."""
    cores = torch.get_num_threads()
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join((_CGROUP / name).read_text() for name in names).split())
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def in_order[Result](tasks: Iterable[Callable[[], Result]], most_at_once: int = 1) -> Iterator[Result]:
    """Each task's result. Later tasks run while the caller is busy with an earlier one's."""
    cores = allowed_cores()
    workers = _workers(cores, os.getpid())
    running: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            running.append(workers.submit(task))
            if len(running) > min(cores + 1, most_at_once):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        wait([future for future in running if not future.cancel()])


@functools.lru_cache(maxsize=1)
def _workers(count: int, process_id: int) -> ThreadPoolExecutor:
    """Kept, because each thread caches its convolutions' plans. A forked process needs its own."""
    threads, ready = torch.get_num_threads(), Barrier(count + 1)

    def start() -> None:
        torch.get_num_threads()  # a thread's first call would otherwise undo the next line
        torch.set_num_threads(1)
        ready.wait()

    workers = ThreadPoolExecutor(count, "monai-psl")
    for _ in range(count):
        workers.submit(start)
    ready.wait()
    torch.set_num_threads(threads)  # that was also the default for the host program's new threads
    return workers
