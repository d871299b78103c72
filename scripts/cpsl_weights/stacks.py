"""Random training stacks with known truth: open scans and phantoms, under a wide range of simulated noise."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from monai_psl.denoising.padding import fill_padding
from monai_psl.noise import Kernel, Scanner, make_phantom, measure_noise
from monai_psl.noise.phantom import Canvas
from monai_psl.noise.scanner import reconstructed_noise
from monai_psl.noise.spectrum import polar_frequencies

SLICES = 3
SCAN_PX = 512
STEP_MM = 8.0
PHANTOM_SHARE = 0.25


@dataclass
class Volume:
    hu: Tensor  # NaN for padding
    pixel_mm: float
    step_mm: float
    noise_hu: float  # its own, which the simulated noise must swamp


@dataclass
class Stack:
    clean: Tensor
    noisy: Tensor
    maps: Tensor  # as measured on `noisy`, so that the network learns the measurement's faults


class StackMaker:
    """Stacks `size` pixels wide. Below `SCAN_PX` they show part of a body, and are much quicker to make."""

    def __init__(self, volumes: list[Volume], size: int, seed: int) -> None:
        self.volumes, self.size, self.device = volumes, size, volumes[0].hu.device
        self.rng = np.random.default_rng(seed)
        self.generator = torch.Generator(self.device).manual_seed(seed)
        self.frequency = polar_frequencies(self.size, self.size)[0].to(self.device)
        self.axis = torch.linspace(-1, 1, self.size, device=self.device)

    def __call__(self) -> Stack:
        sharpness = self.rng.uniform()
        cutoff_per_px = 0.12 + 0.1 * sharpness if self._chance(0.1) else 0.24 + 0.34 * sharpness
        noise_hu = (
            self._log_uniform(*((3, 20), (14, 48), (14, 48), (14, 48), (35, 170))[self.rng.integers(5)])
            * 3**sharpness
        )
        volume = self._quiet_volume(noise_hu)
        anatomy, pixel_mm = self._phantom() if volume is None else self._open_scan(volume)
        boost = self.rng.uniform(0, 2 * sharpness) if self._chance(0.7) else 0.0
        kernel = Kernel(cutoff_per_px / pixel_mm, boost, self.rng.uniform(2, 3 + 4 * sharpness))
        mtf = kernel.mtf(self.frequency / pixel_mm)

        canvas = Canvas(anatomy, pixel_mm, STEP_MM, self._log_uniform(0.6, 5), self.rng)
        in_tissue = ((anatomy + 400) / 250).clamp(0, 1)
        details = in_tissue * self._filtered(self._details(canvas), mtf * self._gaussian(0.4))
        if volume is None:
            clean = self._filtered(anatomy, mtf * self._gaussian(self.rng.uniform(0, 0.5)))
        else:
            # The open scans have been through a soft kernel already.
            clean = self._filtered(
                self._contrast(anatomy, canvas), (mtf / self._gaussian(0.5)).clamp(max=2) ** 0.6
            )
        clean = clean + details

        noisy = clean + self._noise(anatomy, pixel_mm, noise_hu, kernel)
        if self._chance(0.75):
            noisy = noisy.clamp(min=-1024 if self._chance(0.7) else -1000)
        measured = noisy
        if self._chance(0.2):  # a round field of view, with padding or plain air around it
            outside = torch.hypot(self.axis, self.axis[:, None]) > 1
            measured = noisy.masked_fill(outside, math.nan if self._chance(0.6) else -1024)
            noisy = fill_padding(measured)[0]
            clean = torch.where(outside, noisy, clean)
        return Stack(clean, noisy, measure_noise(measured).maps())

    def _chance(self, probability: float) -> bool:
        return bool(self.rng.uniform() < probability)

    def _count(self, in_whole_scan: float) -> int:
        return round(in_whole_scan * (self.size / SCAN_PX) ** 2)

    def _log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def _gaussian(self, sigma_px: float) -> Tensor:
        return torch.exp(-2 * (math.pi * sigma_px * self.frequency) ** 2)

    def _filtered(self, image: Tensor, response: Tensor) -> Tensor:
        return torch.fft.irfft2(torch.fft.rfft2(image) * response)

    def _phantom(self) -> tuple[Tensor, float]:
        region = self.rng.choice(["abdomen", "chest", "head"], p=[0.68, 0.17, 0.15])
        pixel_mm = self.rng.uniform(0.35, 0.55) if region == "head" else self.rng.uniform(0.5, 1.0)
        geometry = {"pixel_mm": pixel_mm, "step_mm": STEP_MM, "thickness_mm": self._log_uniform(0.6, 5)}
        seed = int(self.rng.integers(1_000_000, 2**31))  # small seeds are left for tests and benchmarks
        hu = make_phantom(SLICES, self.size, seed=seed, region=region, device=self.device, **geometry)
        return hu, pixel_mm

    def _quiet_volume(self, noise_hu: float) -> Volume | None:
        """An open scan that is clean beside `noise_hu`, or None for a phantom."""
        chances = np.array([len(one.hu) * (2.2 * one.noise_hu < noise_hu) for one in self.volumes])
        if self._chance(PHANTOM_SHARE) or not chances.any():
            return None
        return self.volumes[self.rng.choice(len(chances), p=chances / chances.sum())]

    def _open_scan(self, volume: Volume) -> tuple[Tensor, float]:
        # The open scans have much lung and little abdomen, so slices with more tissue are preferred.
        tissue = (volume.hu[:, ::8, ::8] > -300).sum((1, 2)).float() ** 2
        hu = volume.hu[torch.multinomial(tissue, SLICES, generator=self.generator)].nan_to_num(-1000.0)
        zoom = self._log_uniform(0.7, 1.45)
        angle = (
            self.rng.normal(0, 0.12) + math.pi * self.rng.integers(2)
            if self._chance(0.6)
            else self.rng.uniform(0, 7)
        )
        rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        linear = rotation * self.rng.uniform(0.87, 1.15, 2) * [self.rng.choice([-1, 1]), 1] / zoom
        shown = self.size / SCAN_PX
        body = (hu[0] > -300).nonzero().flip(1).cpu().numpy() * 2 / SCAN_PX - 1
        centre = (1 - shown**2) * self.rng.choice(body) + self.rng.normal(0, 0.06, 2)
        theta = hu.new_tensor(np.c_[linear * shown, centre])[None]
        grid = functional.affine_grid(theta, [1, SLICES, self.size, self.size], align_corners=False)
        hu = functional.grid_sample(hu[None] + 1000, grid, "bicubic", align_corners=False)[0] - 1000
        return hu, volume.pixel_mm * self.rng.uniform(0.9, 1.2) / zoom**0.5

    def _contrast(self, hu: Tensor, canvas: Canvas) -> Tensor:
        """The open scans are mostly unenhanced chests; other contrasts let them stand for other regions."""
        if self._chance(0.12):  # lung vessels become vessels in fat
            soft = (hu / 900).clamp(-1.1, 0) * self.rng.uniform(120, 260)
            return soft + hu.clamp(min=0) * self.rng.uniform(0.3, 1) + self.rng.uniform(20, 120)
        if self._chance(0.55):  # contrast agent
            uptake = (self.rng.uniform(0, 0.7) + 0.35 * canvas.field(45)[0]).clamp(min=0)
            return hu + uptake * self._filtered((hu + 70).clamp(0, 130), self._gaussian(0.6))
        return hu + self.rng.normal(0, 10)

    def _details(self, canvas: Canvas) -> Tensor:
        """Faint lesions and vessels, so that the network expects them."""
        details = canvas.lesions(self._count(self.rng.uniform(30, 300)), self.rng.uniform(15, 50))
        if self._chance(0.5):
            vessels = canvas.vessels(self.rng.uniform(12, 30), self.rng.uniform(0.8, 2.5))
            details += self.rng.uniform(-30, 90) * vessels * canvas.blobs(50, 0)
        details += canvas.lesions(self._count(80), self._log_uniform(40, 200))
        return details

    def _noise(self, anatomy: Tensor, pixel_mm: float, noise_hu: float, kernel: Kernel) -> Tensor:
        if self._chance(0.03):
            return noise_hu * torch.randn(anatomy.shape, generator=self.generator, device=self.device)
        starved = self._chance(0.25)
        water_per_mm = self.rng.uniform(0.022, 0.036) if starved else self.rng.uniform(0.012, 0.024)
        if self.size < SCAN_PX:  # the part attenuates as a whole, oval body would
            height = self.rng.uniform(0.3, 0.8) if starved else self.rng.uniform(0.6, 1.2)
            water_per_mm *= (SCAN_PX / self.size) ** 0.5
            oval = torch.hypot(self.axis, self.axis[:, None] / height)
            anatomy = (anatomy + 1000) * (3.5 - 2.5 * oval).clamp(0, 1) - 1000
        scanner = Scanner(
            water_per_mm=water_per_mm,
            bowtie=self.rng.uniform(0, 3),
            modulation=0 if starved else self.rng.uniform(0, 0.7),
            view_blur=self.rng.uniform(0, 0.28),
        )
        noise = reconstructed_noise(anatomy, pixel_mm, noise_hu, kernel, 0.0, scanner, self.generator)
        if self._chance(0.12):  # iterative reconstruction leaves more of the low frequencies
            kept = self.rng.uniform(0.3, 0.8)
            noise = self._filtered(noise, kept + (1.3 - kept) * self._gaussian(self.rng.uniform(1, 2.5)))
        if self._chance(0.05):  # a reformat is interpolated along one axis
            axis = int(self.rng.integers(1, 3))
            for _ in range(self.rng.integers(1, 6)):
                noise = 0.55 * noise + 0.275 * (noise.roll(1, axis) + noise.roll(-1, axis))
        return noise
