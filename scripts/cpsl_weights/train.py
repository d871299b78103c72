"""Remake the shipped cPSL weights from openly licensed scans and simulated ones. It needs a CUDA GPU.

    python scripts/cpsl_weights/train.py OPEN_SCANS bundles/cpsl_denoising/models/model.pt

The open scans have noise of their own, so the network under training cleans them at intervals.
Each step is replayed as a CUDA graph while a second stream simulates the next stack.
"""

import argparse
import copy
import time
from pathlib import Path

import numpy as np
import torch
from pool import Pool
from stacks import StackMaker, Volume

from monai_psl.engines.muon import Muon
from monai_psl.engines.recorrupted_loss import RecorruptedLoss
from monai_psl.io import find_scans
from monai_psl.networks.cpsl import CPSLNet
from monai_psl.noise import measure_noise, neighbour_indices

BATCH = 48
LEARNING_RATE = 2e-3
STEPS_PER_STACK = 12
CLEAN_TARGETS_AT = (0.1, 0.3)
TARGET_STRENGTH = 0.75
DEVICE = torch.device("cuda")


def open_volumes(folder: Path) -> list[Volume]:
    """The series with a soft kernel; the sharp ones are too noisy to serve as truth."""
    volumes = []
    for scan in find_scans(folder).scans:
        hu = torch.from_numpy(scan.read(0, scan.shape[0])).to(DEVICE)
        shows_anatomy = (hu > 300).sum() > 0.005 * hu.numel()
        field = measure_noise(hu)
        if len(hu) >= 16 and shows_anatomy and field.pixel_correlation > 0.3:
            step_mm = float(np.median(np.abs(np.diff(scan.positions_mm))))
            volumes.append(Volume(hu, scan.pixel_mm[0], step_mm, field.level_hu))
    return volumes


@torch.no_grad()
def cleaned(volume: Volume, network: CPSLNet) -> Volume:
    positions_mm = np.arange(len(volume.hu)) * volume.step_mm
    image = volume.hu.nan_to_num(-1000.0)[neighbour_indices(positions_mm, network.context)]
    maps = measure_noise(volume.hu, positions_mm).maps()
    estimate = torch.cat([network(*one)[:, 0] for one in zip(image.split(1), maps.split(1), strict=True)])
    hu = volume.hu.lerp(estimate, TARGET_STRENGTH)
    return Volume(hu, volume.pixel_mm, volume.step_mm, (1 - TARGET_STRENGTH) * volume.noise_hu)


def train(
    network: CPSLNet, volumes: list[Volume], pool: Pool, minutes: float, clean_at: tuple[float, ...]
) -> CPSLNet:
    network = network.to(DEVICE, memory_format=torch.channels_last)
    averaged = copy.deepcopy(network).requires_grad_(False)
    rate = torch.zeros((), device=DEVICE)
    optimizer = Muon(network.parameters(), rate, momentum=0.95, weight_decay=0.02)
    criterion = RecorruptedLoss(variance_weight=0.01)
    running_loss = torch.zeros((), device=DEVICE)

    def step() -> None:
        image, maps, label = pool.batch(BATCH)
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            pred = network(image, maps)
        loss = criterion(pred, label)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(list(averaged.parameters()), list(network.parameters()), 0.002)
            running_loss.lerp_(loss, 0.002)

    make_stack = StackMaker(volumes, seed=pool.added)
    while pool.added < 100:
        pool.add(make_stack())
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        step()

    start, steps, cleanings = time.monotonic(), 0, list(clean_at)
    while (progress := (time.monotonic() - start) / 60 / minutes) < 1:
        rate.fill_(LEARNING_RATE * min((steps + STEPS_PER_STACK) / 300, 1, (1 - progress) / 0.8))
        for _ in range(STEPS_PER_STACK):
            graph.replay()
        with torch.cuda.stream(side):
            stack = make_stack()
        torch.cuda.synchronize()
        pool.add(stack)
        if cleanings and progress > cleanings[0]:
            cleanings.pop(0)
            make_stack.volumes = [cleaned(volume, averaged) for volume in volumes]
        torch.cuda.synchronize()
        steps += STEPS_PER_STACK
        if pool.added % 250 == 0:
            print(f"{progress:4.0%}  step {steps}  loss {float(running_loss):.4f}", flush=True)
    return averaged


def save(network: CPSLNet, path: Path) -> None:
    torch.save({name: value.cpu().contiguous() for name, value in network.state_dict().items()}, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("open_scans", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--minutes", type=float, default=9.0)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = True
    scans = open_volumes(arguments.open_scans)
    save(train(CPSLNet(), scans, Pool(2000, DEVICE), arguments.minutes, CLEAN_TARGETS_AT), arguments.weights)
