"""Remake the shipped cPSL weights from openly licensed scans and simulated ones.

    python scripts/cpsl_weights/train.py OPEN_SCANS WORK [--stages N ...] [--workers N]

Each stage writes WORK/stage-N.pt, and the last is the bundle's models/model.pt. Run it again to resume.
Stages that do not build on each other can run side by side.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from anatomy import Volume, cleaned, open_volumes
from ignite.engine import Events
from inheriting import inherit
from noise_bank import NoiseBank
from pool import Entry, Pool, as_entry, is_noise_found
from stacks import make_stack
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from monai_psl.denoising.allocator import keep_freed_memory
from monai_psl.denoising.device import autocast, choose_device
from monai_psl.engines import DenoiserTrainer
from monai_psl.engines.budget import Budget
from monai_psl.handlers.checkpoints import Checkpoints
from monai_psl.handlers.schedules import ScheduleHandler
from monai_psl.io.staging import staged
from monai_psl.losses import LesionKeepingLoss
from monai_psl.networks import CPSL3DNet
from monai_psl.noise.chance import Chance
from monai_psl.optimizers import Muon

_POOL_STACKS, _FIRST_STACKS = 600, 100
_WARM_UP_STEPS = 150
_REPORT_EVERY = 500


# Widths, encoder depths, decoder depths and kernels, as `CPSL3DNet` takes them.
Shape = tuple[tuple[int, ...], ...]
FIRST: Shape = ((32, 48, 64, 96), (0, 1, 2, 4), (1, 2, 2), (3, 3, 3, 3))
TEACHER: Shape = ((48, 96, 128, 128), (1, 1, 2, 4), (2, 2, 2), (3, 3, 3, 3))
STUDENT: Shape = ((32, 48, 64, 96), (0, 2, 2, 4), (1, 2, 2), (2, 2, 3, 3))


@dataclass(frozen=True, kw_only=True)
class Stage:
    """`start` and `teacher` are earlier stages. The teacher, or else the start, cleans the scans."""

    shape: Shape
    start: int | None = None
    teacher: int | None = None
    steps: int
    learning_rate: float
    batch: int = 10
    patch_px: int = 112
    steps_for_each_stack: int = 20

    def schedule(self, progress: float) -> float:
        """A short rise, a plateau, and a straight fall to zero."""
        return min((progress * self.steps + 1) / _WARM_UP_STEPS, 1, (1 - progress) / 0.8)


STAGES = {
    1: Stage(shape=FIRST, steps=2_000, learning_rate=2e-3, batch=8, patch_px=96),
    2: Stage(shape=FIRST, start=1, steps=5_000, learning_rate=1.5e-3, batch=8, patch_px=96),
    3: Stage(shape=FIRST, start=2, steps=45_000, learning_rate=1e-3),
    4: Stage(shape=TEACHER, start=3, steps=36_000, learning_rate=7e-4),
    5: Stage(shape=STUDENT, start=3, steps=25_000, learning_rate=1e-3),
    6: Stage(shape=STUDENT, start=5, teacher=4, steps=23_000, learning_rate=7e-4),
    7: Stage(shape=STUDENT, start=6, teacher=4, steps=38_600, learning_rate=7e-4),
    8: Stage(shape=STUDENT, start=7, teacher=4, steps=27_000, learning_rate=5e-4, steps_for_each_stack=8),
}


class Stacks(IterableDataset):
    """Endless stacks. The trainer seeds them, anew after a resume, and each worker differently."""

    def __init__(self, volumes: list[Volume], patch_px: int) -> None:
        self.volumes, self.patch_px = volumes, patch_px

    def __iter__(self) -> Iterator[Entry]:
        chance, bank = Chance(torch.initial_seed()), NoiseBank()
        while True:
            if is_noise_found(stack := make_stack(self.volumes, bank, chance)):
                yield as_entry(stack, self.patch_px)


def batches(volumes: list[Volume], stage: Stage, workers: int) -> Iterator[dict[str, Tensor]]:
    pool = Pool(_POOL_STACKS, stage.patch_px, choose_device())
    # Some stacks take several times as long as others, so each worker keeps many ready.
    ahead = {"num_workers": workers, "prefetch_factor": 8} if workers else {}
    for entry in DataLoader(
        Stacks(volumes, stage.patch_px), None, pin_memory=pool.device.type == "cuda", **ahead
    ):
        pool.add(entry)
        if pool.added >= _FIRST_STACKS:
            yield from (pool.batch(stage.batch) for _ in range(stage.steps_for_each_stack))


def untrained(number: int) -> CPSL3DNet:
    return CPSL3DNet(*STAGES[number].shape).to(choose_device(), memory_format=torch.channels_last)


def trained(number: int, work: Path) -> CPSL3DNet:
    network = untrained(number)
    network.load_state_dict(torch.load(work / f"stage-{number}.pt", weights_only=True))
    return network


def train_stage(number: int, volumes: list[Volume], work: Path, workers: int) -> None:
    torch.manual_seed(0)
    stage, network, losses = STAGES[number], untrained(number), []
    if stage.start:
        inherit(trained(stage.start, work), network)
        teacher = trained(stage.teacher or stage.start, work)
        with autocast(choose_device(), training=False):
            volumes = [cleaned(volume, teacher) for volume in volumes]
    trainer = DenoiserTrainer(
        device=choose_device(),
        network=network,
        train_data_loader=batches(volumes, stage, workers),
        loss=LesionKeepingLoss(),
        optimizer=Muon(network.parameters(), stage.learning_rate, momentum=0.95, weight_decay=0.04),
        budget=Budget(iterations=stage.steps),
        max_gradient_norm=1.0,
        seed=number,
        train_handlers=[ScheduleHandler(stage.schedule), Checkpoints(work / f"stage-{number}", resume=True)],
    )

    @trainer.on(Events.ITERATION_COMPLETED)
    def report() -> None:
        losses.append(trainer.state.output["loss"])
        if trainer.state.iteration % _REPORT_EVERY == 0:
            step, minutes = trainer.state.iteration, trainer.budget.seconds_spent / 60
            print(
                f"stage {number}, step {step}, {minutes:.1f} min: {torch.stack(losses).mean():.4f}",
                flush=True,
            )
            losses.clear()

    trainer.run()
    with staged([work / f"stage-{number}.pt"]) as (draft,):
        torch.save({name: value.cpu().contiguous() for name, value in network.state_dict().items()}, draft)


def train(open_scans: Path, work: Path, stages: list[int], workers: int) -> None:
    keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    volumes = open_volumes(open_scans)
    for number in stages:
        if not (work / f"stage-{number}.pt").exists():
            train_stage(number, volumes, work, workers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("open_scans", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--stages", type=int, nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--workers", type=int, default=0, help="further processes, which make the stacks")
    train(**vars(parser.parse_args()))
