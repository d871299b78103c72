import numpy as np
import pytest

from monai_psl.noise import make_phantom, simulate_scan


@pytest.fixture(scope="session")
def pair():
    """A small abdomen in whole HU, without noise and with it."""
    phantom = make_phantom(4, 192, seed=3, pixel_mm=1.2, region="abdomen")
    clean, noisy = simulate_scan(phantom, pixel_mm=1.2, noise_hu=25, seed=1)
    return np.rint(clean.numpy()), np.rint(noisy.numpy())


@pytest.fixture
def status():
    """Runs the command line, and gives its exit status."""
    from monai_psl.cli import main

    def run(*arguments):
        try:
            return main([str(argument) for argument in arguments])
        except SystemExit as stop:
            return stop.code

    return run
