"""Time the product and its peers in one run, on simulated scans, and rewrite the tables of docs/speed.md.

    python benchmarks/speed.py [TABLE ...] [--deploy-python .venv-deploy/bin/python]

Run nothing beside it. All tables take about half an hour on two cores.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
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
from timing import SPACING_MM, in_turn, markdown, seconds, volume
from torch.utils.flop_counter import FlopCounterMode

import monai_psl
from monai_psl.catalog import BUNDLES, DEFAULT_MODEL, model_folder
from monai_psl.denoising.device import autocast
from monai_psl.engines import DenoiserTrainer
from monai_psl.evaluation.baselines import GUIDED_FILTER
from monai_psl.io import write_dicom_series, write_nifti
from monai_psl.noise import measure_noise

SPEED_PAGE = RESULTS_PAGE.with_name("speed.md")
SLICES, OUT = 128, "out"
COMMAND = (sys.executable, "-m", "monai_psl")
# The option that gives each arithmetic that this processor has.
PRECISIONS = {"float32": "float32"}
if torch.cpu.get_capabilities().get("avx512_bf16"):
    PRECISIONS["bfloat16"] = "auto"


class Benchmark:
    def __init__(self, work: Path, deploy_python: Path | None) -> None:
        self.work, self.deploy_python = work, deploy_python

    @cached_property
    def red_cnn(self) -> Callable[[], Any]:
        """One pass, in the faster of its two memory layouts."""
        image, layouts = torch.rand(1, 1, 512, 512), (torch.contiguous_format, torch.channels_last)
        networks = (peers.RedCnn().to(memory_format=layout).requires_grad_(False) for layout in layouts)
        return min((partial(network, image) for network in networks), key=lambda run: seconds(run, 1))

    def time_study(
        self, model: str, interface: str, precision: str = "auto", rounds: int = 3, **others: Any
    ) -> dict[str, float]:
        """One slice and a whole study, in turn with RED-CNN and any `others`."""
        one, whole = (
            partial(self.run, self.call(self.scan(slices), model, interface, precision))
            for slices in (1, SLICES)
        )
        one()  # the first run in an environment compiles bytecode, and the hybrid filter's kernel
        times = in_turn({"one": one, "RED-CNN": self.red_cnn, "whole": whole, **others}, rounds)
        return times | {"further": (times["whole"] - times["one"]) / (SLICES - 1)}

    def study(self) -> str:
        """The command line, DICOM to DICOM, in each arithmetic."""
        columns = []
        for precision in PRECISIONS.values():
            call = self.call(self.scan(SLICES), precision=precision)
            others = {
                "both": partial(self.run, call, at_once=2),
                "torch": partial(self.run, importing("torch")),
            }
            by_model = {
                model: self.time_study(
                    model, "command line", precision, 5, **others if model == DEFAULT_MODEL else {}
                )
                for model in BUNDLES
            }
            red_s, one_s, whole_s, both_s, torch_s = (
                by_model[DEFAULT_MODEL][name] for name in ("RED-CNN", "one", "whole", "both", "torch")
            )
            ratio = SLICES * red_s / whole_s
            column = {
                f"{SLICES} slices, whole process": f"{whole_s:.1f} s, {ratio:.0f}× RED-CNN's speed",
                "One slice, whole process": f"{one_s:.2f} s, {one_s / torch_s:.2f}× `import torch`",
                "Two whole runs at once": f"{both_s:.1f} s, {both_s / whole_s:.2f}× one alone",
            }
            for model, times in by_model.items():
                column[f"`{model}`, each further slice"] = "{} ms, {} RED-CNN's speed".format(
                    *pace(times, "further")
                )
            columns.append(column)
        rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
        return markdown(("`monai-psl denoise`", *PRECISIONS), rows)

    @torch.no_grad()
    def networks(self) -> str:
        hu, cpu = torch.from_numpy(volume(5)), torch.device("cpu")
        image, network = hu[2].numpy(), monai_psl.load(DEFAULT_MODEL, device=cpu).network

        def measure_and_predict(precision: str) -> None:
            with autocast(cpu, precision, training=False):
                network(hu[None], measure_noise(hu[2:3]).maps())

        runs: dict[str, Callable[[], Any]] = {"RED-CNN": self.red_cnn}
        for arithmetic, precision in PRECISIONS.items():
            runs[f"`cpsl`, noise measurement and network, {arithmetic}"] = partial(
                measure_and_predict, precision
            )
        of_many = {
            f"`{name}`, array in, array out, for each of 32 slices": partial(
                monai_psl.load(name, device=cpu), volume(32), spacing_mm=SPACING_MM
            )
            for name in BUNDLES
        }
        cnn_10 = peers.cnn_10().to(memory_format=torch.channels_last)
        eight_bit = ((image + 160) * 255 / 400).clip(0, 255).astype(np.uint8)
        runs |= of_many | {
            "CNN-10, float32, channels-last": lambda: cnn_10(hu[None, 2:3]),
            "scikit-image TV, default tolerance": lambda: denoise_tv_chambolle(image, weight=30),
            "scikit-image NLM, 5×5 in 13×13": lambda: denoise_nl_means(image, 5, 6, h=25),
            "OpenCV NLM, 8-bit": lambda: cv2.fastNlMeansDenoising(eight_bit, h=15),
            "OpenCV bilateral, 9×9": lambda: cv2.bilateralFilter(image, 9, 60, 2),
            "OpenCV guided, 5×5": lambda: replace(GUIDED_FILTER, strength=50, radius_px=2)(image),
        }
        times = in_turn(runs, rounds=7)
        times |= {name: times[name] / 32 for name in of_many}
        header = "One 512×512 slice in memory", "ms", "As fast as RED-CNN"
        rows = [[name, *pace(times, name)] for name in runs]
        return f"{markdown(header, rows)}\n\n{convolution_rate(network, hu[None])}"

    def interfaces(self) -> str:
        names = ["command line", "Python", "bundle"] + (["Deploy"] if self.deploy_python else [])
        rows = []
        for model, interface in itertools.product(BUNDLES, names):
            times = self.time_study(model, interface)
            rows.append(
                [
                    f"`{model}`",
                    interface,
                    f"{times['one']:.1f}",
                    f"{times['whole']:.1f}",
                    *pace(times, "further"),
                ]
            )
        header = "Model", "Interface", "1 slice, s", "128, s", "Each further, ms", "As fast as RED-CNN"
        import_s, help_s = self.processes_s(
            {"import": importing("monai"), "help": [*COMMAND, "--help"]}
        ).values()
        starts = f"`import monai` alone takes {import_s:.1f} s, and `monai-psl --help` {help_s:.2f} s."
        return f"{markdown(header, rows)}\n\n{starts}"

    def inputs(self) -> str:
        scans = (
            (1, 512, "plain DICOM"),
            (SLICES, 512, "plain DICOM"),
            (10 * SLICES, 512, "plain DICOM"),
            (SLICES, 1024, "plain DICOM"),
            (4 * SLICES, 200, "plain DICOM"),
            (SLICES, 512, "JPEG lossless DICOM"),
            (SLICES, 512, "JPEG 2000 DICOM"),
            (SLICES, 512, ".nii.gz"),
        )
        one_s, *others_s = self.processes_s({scan: self.call(self.scan(*scan)) for scan in scans}).values()
        rows = [
            [
                f"{slices:,}",
                f"{size}²",
                kind,
                f"{time_s:.1f}",
                f"{1000 * (time_s - one_s) / (slices - 1):.0f}",
            ]
            for (slices, size, kind), time_s in zip(scans[1:], others_s, strict=True)
        ]
        return markdown(("Slices", "Size", "Input", "`monai-psl denoise`, s", "Each further, ms"), rows)

    def commands(self) -> str:
        scan, denoised = self.scan(SLICES), self.work / "denoised"
        monai_psl.denoise(scan, denoised, quiet=True)
        calls = {
            "`inspect`, 128 slices": ["inspect", scan],
            "`evaluate`, 128 slices": ["evaluate", scan, denoised, "-o", OUT],
            "`simulate`, 128 slices": ["simulate", scan, "-o", OUT, "--dose", "0.5"],
            "`train --model hybrid`, 128 slices": ["train", scan, "-o", OUT, "--model", "hybrid"],
            "`demo`": ["demo", "-o", OUT],
        }
        times = self.processes_s({name: [*COMMAND, *call] for name, call in calls.items()})
        rows = [[name, f"{time_s:.1f}"] for name, time_s in times.items()]
        return markdown(("Command, start-up included", "s"), rows)

    def training(self) -> str:
        rows = [[f"`{model}`", *training_shares(self.scan(32), self.work / OUT, model)] for model in BUNDLES]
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

    def call(
        self, scan: Path, model: str = DEFAULT_MODEL, interface: str = "command line", precision: str = "auto"
    ) -> list[Any]:
        python = "import sys, monai_psl; monai_psl.denoise(*sys.argv[1:3], model=sys.argv[3])"
        bundle = "-m", "monai.bundle", "run", "--config_file", model_folder(model) / "configs/inference.yaml"
        return {
            "command line": [
                *COMMAND,
                "denoise",
                scan,
                "-o",
                OUT,
                "--model",
                model,
                "--precision",
                precision,
            ],
            "Python": [sys.executable, "-c", python, scan, OUT, model],
            "bundle": [sys.executable, *bundle, "--dataset_dir", scan, "--output_dir", OUT],
            "Deploy": [self.deploy_python, "-m", "monai_psl.deploy", "-i", scan, "-o", OUT, "-m", model],
        }[interface]

    def processes_s[Name](self, calls: Mapping[Name, Sequence[Any]]) -> dict[Name, float]:
        return in_turn({name: partial(self.run, call) for name, call in calls.items()})

    def run(self, call: Sequence[Any], at_once: int = 1) -> None:
        """On the CPU, in an empty folder, and with its bytecode kept, as in an installed package."""
        environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "PYTHONDONTWRITEBYTECODE": ""}

        def run_one(_: int) -> None:
            with tempfile.TemporaryDirectory(dir=self.work) as folder:
                subprocess.run(call, cwd=folder, env=environment, check=True, capture_output=True)

        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(run_one, range(at_once)))


def importing(module: str) -> list[str]:
    return [sys.executable, "-c", f"import {module}"]


def pace(times: Mapping[str, float], name: str) -> tuple[str, str]:
    """Milliseconds, and how many times as fast as RED-CNN that is."""
    return f"{1000 * times[name]:,.0f}", f"{times['RED-CNN'] / times[name]:,.0f}×"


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
    large = torch.nn.Conv2d(96, 96, 3, padding=1).to(memory_format=torch.channels_last)
    features = torch.rand(1, 96, 128, 128).contiguous(memory_format=torch.channels_last)
    times = in_turn({"network": lambda: network(image, maps), "large": lambda: large(features)}, rounds=25)
    rate, best = flop / times["network"], 2 * large.weight.numel() * 128**2 / times["large"]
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
