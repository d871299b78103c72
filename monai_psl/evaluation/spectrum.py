"""The noise power spectrum (NPS) of flat regions."""

from dataclasses import dataclass

import numpy as np

PixelMm = tuple[float, float]


@dataclass(frozen=True)
class Spectrum:
    """A radially averaged NPS, up to the Nyquist frequency."""

    frequency_per_mm: np.ndarray
    power_hu2_mm2: np.ndarray

    @property
    def mean_frequency_per_mm(self) -> float:
        """The usual summary of texture: a lower value means a coarser grain."""
        total = self.power_hu2_mm2.sum()
        return float((self.frequency_per_mm * self.power_hu2_mm2).sum() / total) if total > 0 else np.nan


def detrend(patches: np.ndarray) -> np.ndarray:
    """Square patches ``[N, P, P]`` less their best second-order polynomial: shading is not noise."""
    rows, columns = np.indices(patches.shape[1:]).reshape(2, -1) / patches.shape[-1]
    terms = np.stack([rows**0, rows, columns, rows * columns, rows**2, columns**2], axis=1)
    basis = np.linalg.qr(terms)[0]
    values = patches.reshape(len(patches), -1).astype(np.float64)
    return (values - values @ basis @ basis.T).reshape(patches.shape)


def spectrum_frequencies_per_mm(size_px: int, pixel_mm: PixelMm) -> np.ndarray:
    return np.arange(size_px + 1) / (2 * size_px * max(pixel_mm))


def noise_power_spectrum(patches: np.ndarray, pixel_mm: PixelMm) -> Spectrum:
    """``NPS = Δx Δy / P² · mean |DFT(patch − trend)|²`` of square patches ``[N, P, P]``, in rings.

    Over the frequency plane it integrates to the noise variance. Patches are zero-padded to twice their size.
    """
    size_px = patches.shape[-1]
    power = np.abs(np.fft.fft2(detrend(patches), (2 * size_px, 2 * size_px))) ** 2
    power = power.mean(axis=0) * pixel_mm[0] * pixel_mm[1] / size_px**2
    frequency = spectrum_frequencies_per_mm(size_px, pixel_mm)
    ring = np.rint(radial_frequency_per_mm(power.shape, pixel_mm) / frequency[1]).astype(int).ravel()
    rings = slice(len(frequency))
    return Spectrum(frequency, np.bincount(ring, power.ravel())[rings] / np.bincount(ring)[rings])


def radial_frequency_per_mm(shape: tuple[int, ...], pixel_mm: PixelMm) -> np.ndarray:
    """Each DFT coefficient's distance from zero frequency."""
    return np.hypot(np.fft.fftfreq(shape[0], pixel_mm[0])[:, None], np.fft.fftfreq(shape[1], pixel_mm[1]))
