"""Time the product and its peers in one run, on simulated scans, and rewrite the tables of docs/speed.md.

    python benchmarks/speed.py [TABLE ...] [--deploy-python .venv-deploy/bin/python]

Run nothing beside it. All tables take about a quarter of an hour on two cores.
"""

import argparse
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import bank
import cv2
import imagecodecs
import numpy as np
import peers
import pydicom
import torch
from results_page import RESULTS_PAGE, replace_table
from skimage.restoration import denoise_nl_means, denoise_tv_chambolle
from timing import SPACING_MM, markdown, seconds, volume
from torch.utils.flop_counter import FlopCounterMode

import monai_psl
from monai_psl.catalog import BUNDLES, DEFAULT_MODEL, model_folder
from monai_psl.denoising.device import autocast
from monai_psl.engines import DenoiserTrainer
from monai_psl.evaluation.baselines import GUIDED_FILTER
from monai_psl.io import write_dicom_series, write_nifti
from monai_psl.noise import measure_noise

SPEED_PAGE = RESULTS_PAGE.with_name("speed.md")
SLICES = 128
COMMAND = (sys.executable, "-m", "monai_psl")
# The option that gives each arithmetic that this processor has.
PRECISIONS = {"float32": "float32"}
if torch.cpu.get_capabilities().get("avx512_bf16"):
    PRECISIONS["bfloat16"] = "auto"


class Benchmark:
    def __init__(self, work: Path, deploy_python: Path | None) -> None:
        self.work, self.out, self.deploy_python = work, work / "out", deploy_python

    @functools.cached_property
    def red_cnn_s(self) -> float:
        """The faster of its two memory layouts."""
        image, layouts = torch.rand(1, 1, 512, 512), (torch.contiguous_format, torch.channels_last)
        networks = (peers.RedCnn().to(memory_format=layout).requires_grad_(False) for layout in layouts)
        return min(seconds(functools.partial(network, image), 1) for network in networks)

    def row(self, name: str, time_s: float) -> list[str]:
        return [name, f"{1000 * time_s:,.0f}", f"{self.red_cnn_s / time_s:,.0f}×"]

    def study(self) -> str:
        """The command line, DICOM to DICOM, in each arithmetic."""
        torch_s, columns = self.process_s([sys.executable, "-c", "import torch"], 5), []
        for precision in PRECISIONS.values():
            column = {}
            for model in BUNDLES:
                one_s, all_s = (
                    self.process_s(self.command(self.scan(slices), self.out, model, precision), repeats)
                    for slices, repeats in ((1, 5), (SLICES, 2))
                )
                further_s = (all_s - one_s) / (SLICES - 1)
                if model == DEFAULT_MODEL:
                    both_s = self.two_at_once_s(precision)
                    column = {
                        f"{SLICES} slices, whole process": f"{all_s:.1f} s, {self.pace(all_s / SLICES)}",
                        "One slice, whole process": f"{one_s:.2f} s, {one_s / torch_s:.2f}× `import torch`",
                        "Two whole runs at once": f"{both_s:.1f} s, {both_s / all_s:.2f}× one alone",
                    }
                column[f"`{model}`, each further slice"] = (
                    f"{1000 * further_s:.0f} ms, {self.pace(further_s)}"
                )
            columns.append(column)
        rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
        peers_took = (
            f"RED-CNN took {self.red_cnn_s:.2f} s a slice in float32, and `import torch` {torch_s:.2f} s"
        )
        return f"{markdown(('`monai-psl denoise`', *PRECISIONS), rows)}\n\nIn the same run {peers_took}."

    def pace(self, slice_s: float) -> str:
        return f"{self.red_cnn_s / slice_s:.0f}× RED-CNN's speed"

    def command(self, scan: Path, out: Path, model: str, precision: str = "auto") -> list[Any]:
        return [*COMMAND, "denoise", scan, "-o", out, "--model", model, "--precision", precision]

    def two_at_once_s(self, precision: str) -> float:
        calls = [self.command(self.scan(SLICES), self.out / name, DEFAULT_MODEL, precision) for name in "ab"]
        shutil.rmtree(self.out, ignore_errors=True)
        with ThreadPoolExecutor(len(calls)) as pool:
            return seconds(lambda: list(pool.map(self.run, calls)), 1, warm_up=False)

    @torch.no_grad()
    def networks(self) -> str:
        hu = torch.from_numpy(volume(5))
        one, cpu = hu[2:3], torch.device("cpu")
        network = monai_psl.load(DEFAULT_MODEL, device=cpu).network
        rows = [self.row("RED-CNN, float32", self.red_cnn_s)]
        for arithmetic, precision in PRECISIONS.items():
            for name, image in (("one slice", one[None]), ("with four neighbours", hu[None])):
                with autocast(cpu, precision, training=False):
                    time_s = seconds(lambda image=image: network(image, measure_noise(one).maps()), 25)
                rows.append(self.row(f"`cpsl`, noise measurement and network, {name}, {arithmetic}", time_s))
        for name in BUNDLES:
            denoise = functools.partial(monai_psl.load(name, device=cpu), volume(32), spacing_mm=SPACING_MM)
            rows.append(
                self.row(f"`{name}`, array in, array out, for each of 32 slices", seconds(denoise, 3) / 32)
            )

        image, cnn_10 = one[0].numpy(), peers.cnn_10().to(memory_format=torch.channels_last)
        eight_bit = ((image + 160) * 255 / 400).clip(0, 255).astype(np.uint8)
        for name, run in {
            "CNN-10, float32, channels-last": lambda: cnn_10(one[None]),
            "scikit-image TV, default tolerance": lambda: denoise_tv_chambolle(image, weight=30),
            "scikit-image NLM, 5×5 in 13×13": lambda: denoise_nl_means(image, 5, 6, h=25),
            "OpenCV NLM, 8-bit": lambda: cv2.fastNlMeansDenoising(eight_bit, h=15),
            "OpenCV bilateral, 9×9": lambda: cv2.bilateralFilter(image, 9, 60, 2),
            "OpenCV guided, 5×5": lambda: replace(GUIDED_FILTER, strength=50, radius_px=2)(image),
        }.items():
            rows.append(self.row(name, seconds(run, 5)))
        header = "One 512×512 slice in memory", "ms", "As fast as RED-CNN"
        return f"{markdown(header, rows)}\n\n{convolution_rate(network, hu[None])}"

    def interfaces(self) -> str:
        names = ["command line", "Python", "bundle"] + (["Deploy"] if self.deploy_python else [])
        rows = []
        for model in BUNDLES:
            for interface in names:
                # The first run in an environment compiles bytecode, and the hybrid filter's kernel.
                one_s = self.denoise_s(self.scan(1), model, interface, repeats=2)
                all_s = self.denoise_s(self.scan(SLICES), model, interface)
                further = self.row(interface, (all_s - one_s) / (SLICES - 1))
                rows.append([f"`{model}`", interface, f"{one_s:.1f}", f"{all_s:.1f}", *further[1:]])
        header = "Model", "Interface", "1 slice, s", "128, s", "Each further, ms", "As fast as RED-CNN"
        import_s = self.process_s([sys.executable, "-c", "import monai"], 3)
        help_s = self.process_s([*COMMAND, "--help"], 5)
        starts = (
            f"In the same run `import monai` took {import_s:.1f} s, and `monai-psl --help` {help_s:.2f} s."
        )
        return f"{markdown(header, rows)}\n\n{starts}"

    def inputs(self) -> str:
        one_s, rows = self.denoise_s(self.scan(1), repeats=3), []
        for slices, size, kind in (
            (SLICES, 512, "plain DICOM"),
            (10 * SLICES, 512, "plain DICOM"),
            (SLICES, 1024, "plain DICOM"),
            (4 * SLICES, 200, "plain DICOM"),
            (SLICES, 512, "JPEG lossless DICOM"),
            (SLICES, 512, "JPEG 2000 DICOM"),
            (SLICES, 512, ".nii.gz"),
        ):
            all_s = self.denoise_s(self.scan(slices, size, kind))
            further_ms = 1000 * (all_s - one_s) / (slices - 1)
            rows.append([f"{slices:,}", f"{size}²", kind, f"{all_s:.1f}", f"{further_ms:.0f}"])
        return markdown(("Slices", "Size", "Input", "`monai-psl denoise`, s", "Each further, ms"), rows)

    def commands(self) -> str:
        scan, denoised = self.scan(SLICES), self.work / "denoised"
        monai_psl.denoise(scan, denoised, quiet=True)
        calls = {
            "`inspect`, 128 slices": ["inspect", scan],
            "`evaluate`, 128 slices": ["evaluate", scan, denoised, "-o", self.out],
            "`simulate`, 128 slices": ["simulate", scan, "-o", self.out, "--dose", "0.5"],
            "`train --model hybrid`, 128 slices": ["train", scan, "-o", self.out, "--model", "hybrid"],
            "`demo`": ["demo", "-o", self.out],
        }
        rows = [[name, f"{self.process_s([*COMMAND, *call]):.1f}"] for name, call in calls.items()]
        return markdown(("Command, start-up included", "s"), rows)

    def training(self) -> str:
        rows = [[f"`{model}`", *training_shares(self.scan(32), self.out, model)] for model in BUNDLES]
        return markdown(
            ("From scratch, 20 s", "Steps a second", "Network's forward and backward passes"), rows
        )

    def bank(self) -> str:
        return bank.table()

    def scan(self, slices: int, size: int = 512, kind: str = "plain DICOM") -> Path:
        folder = self.work / f"{slices} {size} {kind}"
        if not folder.exists():
            folder.mkdir()
            geometry = {"pixel_mm": SPACING_MM[1], "step_mm": SPACING_MM[0]}
            if kind == ".nii.gz":
                write_nifti(volume(slices, size), folder / "scan.nii.gz", **geometry)
                return folder
            for file in write_dicom_series(volume(slices, size), folder, **geometry):
                if kind != "plain DICOM":
                    compress(file, kind)
        return folder

    def denoise_s(
        self, scan: Path, model: str = DEFAULT_MODEL, interface: str = "command line", repeats: int = 1
    ) -> float:
        python = "import sys, monai_psl; monai_psl.denoise(*sys.argv[1:3], model=sys.argv[3])"
        bundle = "-m", "monai.bundle", "run", "--config_file", model_folder(model) / "configs/inference.yaml"
        calls = {
            "command line": self.command(scan, self.out, model),
            "Python": [sys.executable, "-c", python, scan, self.out, model],
            "bundle": [sys.executable, *bundle, "--dataset_dir", scan, "--output_dir", self.out],
            "Deploy": [self.deploy_python, "-m", "monai_psl.deploy", "-i", scan, "-o", self.out, "-m", model],
        }
        return self.process_s(calls[interface], repeats)

    def process_s(self, call: Sequence[Any], repeats: int = 1) -> float:
        """The shortest time, since whatever else the machine does only adds to it."""
        times = []
        for _ in range(repeats):
            shutil.rmtree(self.out, ignore_errors=True)
            times.append(seconds(functools.partial(self.run, call), 1, warm_up=False))
        return min(times)

    def run(self, call: Sequence[Any]) -> None:
        """On the CPU, and with its bytecode kept, as in an installed package."""
        environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "PYTHONDONTWRITEBYTECODE": ""}
        subprocess.run(call, cwd=self.work, env=environment, check=True, capture_output=True)


def compress(file: Path, kind: str) -> None:
    dataset = pydicom.dcmread(file)
    if kind == "JPEG 2000 DICOM":
        syntax, frame = (
            pydicom.uid.JPEG2000Lossless,
            imagecodecs.jpeg2k_encode(dataset.pixel_array, codecformat="j2k"),
        )
    else:
        words = dataset.pixel_array.view(np.uint16)
        syntax, frame = (
            pydicom.uid.JPEGLosslessSV1,
            imagecodecs.jpeg8_encode(words, lossless=True, predictor=1, bitspersample=16),
        )
    dataset.file_meta.TransferSyntaxUID, dataset.PixelData = (
        syntax,
        pydicom.encaps.encapsulate([bytes(frame)]),
    )
    dataset.save_as(file)


def convolution_rate(network: torch.nn.Module, image: torch.Tensor) -> str:
    maps = measure_noise(image[:, 2]).maps()
    with FlopCounterMode(display=False) as counter:
        network(image, maps)
    flop = counter.get_total_flops()
    rate = flop / seconds(lambda: network(image, maps), 25)
    large = torch.nn.Conv2d(96, 96, 3, padding=1).to(memory_format=torch.channels_last)
    features = torch.rand(1, 96, 128, 128).contiguous(memory_format=torch.channels_last)
    best = 2 * large.weight.numel() * 128**2 / seconds(lambda: large(features), 25)
    return (
        f"With neighbours, `cpsl`'s network is {flop / 1e9:.1f} GFLOP and runs at "
        f"{rate / 1e9:.0f} GFLOP/s in float32: "
        f"{rate / best:.0%} of the {best / 1e9:.0f} GFLOP/s of one large 3×3 convolution."
    )


def training_shares(scan: Path, out: Path, model: str) -> tuple[str, str]:
    """Times every call of a `Denoiser`, and every backward pass, over the steps of one training."""
    spent: dict[str, list[float]] = {"network": [], "backward": [], "steps": []}

    def timed(owner: Any, method: str, key: str) -> Any:
        original = getattr(owner, method)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = original(*args, **kwargs)
            spent[key] += [start, time.perf_counter()]
            return result

        return patch.object(owner, method, wrapper)

    network = type(monai_psl.load(model).network)
    with (
        timed(network, "forward", "network"),
        timed(torch.Tensor, "backward", "backward"),
        timed(DenoiserTrainer, "_iteration", "steps"),
    ):
        monai_psl.train(
            scan,
            out,
            model=model,
            minutes=1 / 3,
            from_scratch=True,
            overwrite=True,
            quiet=True,
            mlflow=False,
            device="cpu",
        )
    first, last = spent["steps"][0], spent["steps"][-1]
    passes = np.reshape(spent["network"] + spent["backward"], (-1, 2)).clip(first, last)
    return f"{len(spent['steps']) / 2 / (last - first):.0f}", f"{np.diff(passes).sum() / (last - first):.0%}"


if __name__ == "__main__":
    tables = ("study", "networks", "bank", "interfaces", "inputs", "commands", "training")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(tables)}")
    parser.add_argument(
        "--deploy-python", type=lambda path: Path(path).absolute(), help="one with the deploy extra"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(Path(scratch), arguments.deploy_python)
        for table in arguments.tables or tables:
            text = getattr(benchmark, table)()
            print(text, end="\n\n", flush=True)
            replace_table(SPEED_PAGE, table, text)
