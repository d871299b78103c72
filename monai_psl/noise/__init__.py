"""Measure a scan's noise, draw more of it, and simulate scans."""

from .draw import draw_noise, lower_dose
from .field import CELL_PX, MAP_CHANNELS, NoiseField, sigma_map
from .measure import measure_noise
from .neighbours import neighbour_indices
from .phantom import make_phantom
from .scanner import Kernel, Scanner, SimulatedScan, simulate_scan
from .streaks import drawing_maps

__all__ = [
    "CELL_PX",
    "MAP_CHANNELS",
    "Kernel",
    "NoiseField",
    "Scanner",
    "SimulatedScan",
    "draw_noise",
    "drawing_maps",
    "lower_dose",
    "make_phantom",
    "measure_noise",
    "neighbour_indices",
    "sigma_map",
    "simulate_scan",
]
