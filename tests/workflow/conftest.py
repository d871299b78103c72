import pytest

import monai_psl


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def train(sharp_nifti):
    """Trains `psl` for a few small steps."""

    def run(output="model", **options):
        small = {"train#dataset#patch_px": 32, "train#dataset#batch_size": 2, "train#trainer#max_epochs": 3}
        defaults = {"model": "psl", "iterations": 6, "mlflow": False, **small}
        return monai_psl.train(options.pop("source", sharp_nifti), output, **{**defaults, **options})

    return run
