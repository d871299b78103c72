"""Rules that hold for every test, and a small simulated scan."""

import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from monai_psl.io import write_dicom_series, write_nifti
from monai_psl.noise import Kernel, make_phantom, simulate_scan

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def _fail_a_skip_in_ci(report):
    """CI installs everything, so a skip there is a check that silently did not run."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_a_skip_in_ci((yield))


@pytest.fixture(scope="session")
def sharp_scan():
    """Four slices of 128 x 128, 0.75 mm pixels and 2 mm steps, with `.clean` and `.noisy` tensors."""
    return simulate_scan(make_phantom(4, 128, seed=1), noise_hu=50, kernel=Kernel.named("sharp"), seed=1)


@pytest.fixture(scope="session")
def sharp_dicom(sharp_scan, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dicom")
    write_dicom_series(sharp_scan.noisy, folder, pixel_mm=0.75, step_mm=2.0)
    return folder


@pytest.fixture(scope="session")
def sharp_nifti(sharp_scan, tmp_path_factory):
    path = tmp_path_factory.mktemp("nifti") / "scan.nii"
    return write_nifti(sharp_scan.noisy, path, pixel_mm=0.75, step_mm=2.0, dtype="float32")


@pytest.fixture(scope="module")
def browser():
    """The Chromium on PATH, headless, as a Playwright `Browser`: use `browser.new_page()`."""
    sync_api = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    offline = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
    # Playwright keeps an event loop running in this thread, so it must not outlive the module.
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline)
