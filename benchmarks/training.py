"""What training on one case does to that case, beside what `train` said it would do.

    python benchmarks/training.py PAIRS... [--iterations 1000] [--model cpsl] [--overlay FILE]

Each of PAIRS is a folder with low.nii.gz and full.nii.gz. Training sees the first alone. The change is in
PSNR against the second, within the window that a peers.json beside the folder gives, or else -160 to 240 HU.
"Best blend" is of strength 1 with the input. Only it is unbiased if the two doses share noise.
"Unchecked" is what the last weights would have done, had they been kept without validation.
A last case is a phantom under blotchy noise, as from iterative reconstruction, against its noise-free truth.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from ignite.engine import Events
from scipy import ndimage

from monai_psl.denoising import Level, LoadedModel, load
from monai_psl.denoising.allocator import keep_freed_memory
from monai_psl.handlers.selection import copy_weights
from monai_psl.io import find_scan, write_nifti
from monai_psl.noise import Kernel, make_phantom, simulate_scan
from monai_psl.workflow import build, open_training

BLENDS = np.linspace(0.75, 1, 6)
HEADER = (
    "Case",
    "Said, dB",
    "Kept",
    "Best blend, dB",
    "Strength 1, dB",
    "Default level, dB",
    "Unchecked, dB",
)


def blotchy_phantom(folder: Path) -> Path:
    phantom = make_phantom(16, 256, seed=3, pixel_mm=1.0, step_mm=10)
    scan = simulate_scan(phantom, pixel_mm=0.8, noise_hu=30, kernel=Kernel.named("soft"), seed=3)
    clean, noise = scan.clean.numpy(), (scan.noisy - scan.clean).numpy()
    noise = 0.75 * ndimage.median_filter(noise, (1, 5, 5)) + 0.3 * noise
    for name, hu in (("low", clean + noise * (20 / noise[clean > -500].std())), ("full", clean)):
        write_nifti(hu, folder / f"{name}.nii.gz", pixel_mm=0.8, step_mm=30.0, dtype="float32")
    return folder


def psnr_db(model: LoadedModel, case: Path) -> np.ndarray:
    """In the best blend, at strength 1 and at the default level, up to a constant."""
    peers = case.with_name("peers.json")
    window = json.loads(peers.read_text())[case.name]["window"] if peers.is_file() else (-160, 240)
    low, full = find_scan(case / "low.nii.gz"), find_scan(case / "full.nii.gz").read().clip(*window)
    noisy, strongest, default = (
        np.concatenate([slab.image for slab in model.at(level).stream(low)])
        for level in (Level(strength=0), Level(strength=1), Level())
    )
    outputs = [*(noisy + blend * (strongest - noisy) for blend in BLENDS), default]
    errors = np.nanmean((np.clip(outputs, *window) - full) ** 2, axis=(2, 3))
    *blended, at_default = -10 * np.log10(errors).mean(1)
    return np.array([max(blended), blended[-1], at_default])


def train_on(case: Path, model: str, overlays: list[str], iterations: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        options = {"dataset_dir": case / "low.nii.gz", "output_dir": folder, "iterations": iterations}
        parser = open_training(model, overlays, {**options, "mlflow": False, "quiet": True})
        trainer, writer, last = build(parser, "train#trainer"), build(parser, "writer"), {}
        network = writer.evaluator.network
        writer.evaluator.add_event_handler(Events.COMPLETED, lambda: last.update(copy_weights(network)))
        trainer.run()
        before, trained = psnr_db(load(model), case), load(folder)
        after = before if writer.record.kept_start else psnr_db(trained, case)
    trained.network.load_state_dict(last)
    gain = writer.selection.best.gain
    kept = "start" if writer.record.kept_start else "new"
    unchecked = ", ".join(f"{change:+.2f}" for change in psnr_db(trained, case) - before)
    return [case.name, str(gain), kept, *(f"{change:+.2f}" for change in after - before), unchecked]


if __name__ == "__main__":
    cli = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    cli.add_argument("pairs", nargs="*", type=Path, metavar="PAIRS")
    cli.add_argument("--iterations", type=int, default=1000)
    cli.add_argument("--model", default="cpsl")
    cli.add_argument("--overlay", action="append", default=[])
    args = cli.parse_args()
    keep_freed_memory()
    print(f"| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|")
    with tempfile.TemporaryDirectory() as scratch:
        for case in [*args.pairs, blotchy_phantom(Path(scratch, "blotchy-phantom"))]:
            print(f"| {' | '.join(train_on(case, args.model, args.overlay, args.iterations))} |", flush=True)
