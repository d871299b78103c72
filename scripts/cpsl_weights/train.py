"""Remake the shipped cPSL weights from openly licensed scans and simulated ones.

    python scripts/cpsl_weights/train.py OPEN_SCANS bundles/cpsl_denoising/models/model.pt --minutes 8

The open scans have noise of their own, so the network under training cleans them at intervals.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pool import Pool
from stacks import StackMaker, Volume

from monai_psl.denoising.device import choose_device
from monai_psl.engines.lesion_twins import LesionKeepingLoss, add_lesion_twins
from monai_psl.engines.muon import Muon
from monai_psl.io import find_scans
from monai_psl.networks.cpsl import CPSLNet
from monai_psl.noise import measure_noise, neighbour_indices

CLEAN_TARGETS_AT = (0.08, 0.25)
TARGET_STRENGTH = 0.75
SAVE_EVERY_S = 60


@dataclass(frozen=True)
class Recipe:
    stack_px: int
    patch_px: int
    batch: int
    learning_rate: float
    steps_per_stack: int


RECIPES = {"cuda": Recipe(512, 160, 48, 1.5e-3, 12), "cpu": Recipe(256, 96, 8, 1.0e-3, 14)}


def open_volumes(folder: Path, device: torch.device) -> list[Volume]:
    """The series of patients with a soft kernel; the sharp ones are too noisy to serve as truth."""
    volumes = []
    for scan in find_scans(folder).scans:
        hu = torch.from_numpy(scan.read(0, scan.shape[0])).to(device)
        has_bone = (hu > 500).float().mean() > 0.002
        if has_bone and measure_noise(hu).pixel_correlation > 0.3:
            step_mm = float(np.median(np.abs(np.diff(scan.positions_mm))))
            volumes.append(Volume(hu, scan.pixel_mm[0], step_mm, measure_noise(hu).level_hu))
    return volumes


@torch.no_grad()
def cleaned(volume: Volume, network: CPSLNet) -> Volume:
    positions_mm = np.arange(len(volume.hu)) * volume.step_mm
    filled, maps = volume.hu.nan_to_num(-1000.0), measure_noise(volume.hu, positions_mm).maps()
    inputs = zip(neighbour_indices(positions_mm, network.context).split(1), maps.split(1), strict=True)
    estimate = torch.cat([network(filled[slices], noise)[:, 0] for slices, noise in inputs])
    hu = volume.hu.lerp(estimate, TARGET_STRENGTH)
    return Volume(hu, volume.pixel_mm, volume.step_mm, (1 - TARGET_STRENGTH) * volume.noise_hu)


def as_cuda_graph(step: Callable[[], None]) -> Callable[[], None]:
    """The network is so small that launching its kernels one by one would take longer than running them."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def train(network: CPSLNet, volumes: list[Volume], minutes: float, weights: Path, warm: bool) -> None:
    device = volumes[0].hu.device
    on_gpu, recipe, backend = device.type == "cuda", RECIPES[device.type], torch.get_device_module(device)
    network.to(device, memory_format=torch.channels_last)
    pool = Pool(2400, recipe.stack_px, recipe.patch_px, device)
    rate, running = torch.zeros((), device=device), torch.zeros((), device=device)
    optimizer = Muon(network.parameters(), rate, momentum=0.95, weight_decay=0.02)
    criterion = LesionKeepingLoss()

    def step() -> None:
        batch = add_lesion_twins(pool.batch(recipe.batch))
        with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu, cache_enabled=False):
            pred = network(batch["image"], batch["noise"])
        loss = criterion(pred, batch["label"])
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        running.lerp_(loss.detach(), 0.005)

    targets = [cleaned(volume, network) for volume in volumes] if warm else volumes
    make_stack = StackMaker(targets, recipe.stack_px, seed=int(torch.randint(2**31, ())))
    while pool.added < 150:
        pool.add(make_stack())
    run_step, side_stream = as_cuda_graph(step) if on_gpu else step, backend.Stream()

    start = saved = time.monotonic()
    steps, cleanings = 0, list(() if warm else CLEAN_TARGETS_AT)
    while (progress := (time.monotonic() - start) / 60 / minutes) < 1:
        steps += recipe.steps_per_stack
        rate.fill_(recipe.learning_rate * min(steps / 300, 1, (1 - progress) / 0.8))
        for _ in range(recipe.steps_per_stack):
            run_step()
        with backend.stream(side_stream):
            stack = make_stack()
        backend.synchronize()
        pool.add(stack)
        if cleanings and progress > cleanings[0]:
            cleanings.pop(0)
            make_stack.volumes = [cleaned(volume, network) for volume in volumes]
        backend.synchronize()
        if time.monotonic() - saved > SAVE_EVERY_S:
            saved = time.monotonic()
            save(network, weights)
            print(
                f"{progress:4.0%}  step {steps}  loss {running:.4f}",
                flush=True,
            )
    save(network, weights)


def save(network: CPSLNet, path: Path) -> None:
    torch.save({name: value.cpu().contiguous() for name, value in network.state_dict().items()}, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("open_scans", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--start", type=Path, help="weights to go on from")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    torch.backends.cudnn.benchmark = True
    cpsl = CPSLNet()
    if arguments.start:
        cpsl.load_state_dict(torch.load(arguments.start, weights_only=True))
    scans = open_volumes(arguments.open_scans, choose_device())
    train(cpsl, scans, arguments.minutes, arguments.weights, warm=arguments.start is not None)
