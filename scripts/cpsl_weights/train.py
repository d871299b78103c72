"""Remake the shipped cPSL weights from openly licensed scans and simulated ones.

    python scripts/cpsl_weights/train.py OPEN_SCANS WORK

Each stage starts from the weights of the one before, which also clean the open scans for it, and writes
WORK/stage-N.pt. The last is the bundle's models/model.pt. Run the command again to resume. To go on from the
shipped weights, copy them to WORK under the name of their stage, and add a stage to `STAGES`.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from anatomy import Volume, cleaned, open_volumes
from growing import grow
from ignite.engine import Events
from noise_bank import NoiseBank
from pool import Pool
from stacks import make_stack
from torch import Tensor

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
_STEPS_FOR_EACH_STACK = 20
_WARM_UP_STEPS = 150
_REPORT_EVERY = 500


# Widths, encoder depths and decoder depths, as `CPSL3DNet` takes them.
Shape = tuple[tuple[int, ...], ...]
FIRST: Shape = ((32, 48, 64, 96), (0, 1, 2, 4), (1, 2, 2))
TEACHER: Shape = ((48, 96, 128, 128), (1, 1, 2, 4), (2, 2, 2))


@dataclass(frozen=True)
class Stage:
    shape: Shape
    steps: int
    learning_rate: float
    batch: int
    patch_px: int

    def schedule(self, progress: float) -> float:
        """A short rise, a plateau, and a straight fall to zero."""
        return min((progress * self.steps + 1) / _WARM_UP_STEPS, 1, (1 - progress) / 0.8)


STAGES = (
    Stage(FIRST, steps=2_000, learning_rate=2e-3, batch=8, patch_px=96),
    Stage(FIRST, steps=5_000, learning_rate=1.5e-3, batch=8, patch_px=96),
    Stage(FIRST, steps=45_000, learning_rate=1e-3, batch=10, patch_px=112),
    Stage(TEACHER, steps=36_000, learning_rate=7e-4, batch=10, patch_px=112),
)


class Batches:
    """Endless batches. The trainer seeds them, anew after a resume."""

    def __init__(self, volumes: list[Volume], stage: Stage) -> None:
        self.volumes, self.stage = volumes, stage

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        chance, bank = Chance(torch.initial_seed()), NoiseBank()
        pool = Pool(_POOL_STACKS, self.stage.patch_px)
        while True:
            pool.add(make_stack(self.volumes, bank, chance))
            if len(pool.entries) >= _FIRST_STACKS:
                yield from (pool.batch(self.stage.batch, chance) for _ in range(_STEPS_FOR_EACH_STACK))


def train_stage(number: int, network: CPSL3DNet, volumes: list[Volume], work: Path) -> None:
    stage, losses = STAGES[number - 1], []
    trainer = DenoiserTrainer(
        device=next(network.parameters()).device,
        network=network,
        train_data_loader=Batches(volumes, stage),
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


def train(open_scans: Path, work: Path) -> None:
    keep_freed_memory()
    torch.manual_seed(0)
    device = choose_device()
    volumes = open_volumes(open_scans)
    done = max((int(path.stem.partition("-")[2]) for path in work.glob("stage-*.pt")), default=0)
    for number in range(done + 1, len(STAGES) + 1):
        network = CPSL3DNet(*STAGES[number - 1].shape).to(device, memory_format=torch.channels_last)
        if number > 1:
            earlier = CPSL3DNet(*STAGES[number - 2].shape).to(device, memory_format=torch.channels_last)
            earlier.load_state_dict(torch.load(work / f"stage-{number - 1}.pt", weights_only=True))
            grow(earlier, network)
            with autocast(device, training=False):
                volumes = [cleaned(volume, earlier) for volume in volumes]
        train_stage(number, network, volumes, work)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("open_scans", type=Path)
    parser.add_argument("work", type=Path)
    train(**vars(parser.parse_args()))
