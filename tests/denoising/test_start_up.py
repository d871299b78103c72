import subprocess
import sys

PROGRAM = """
import sys
import monai_psl
from monai_psl.cli import main

main(["denoise", *sys.argv[1:]])
monai_psl.load("psl")
print(*sys.modules)
"""
HEAVY = {
    "monai",
    "yaml",
    "ignite",
    "mlflow",
    "matplotlib",
    "cv2",
    "skimage",
    "numba",
    "pynetdicom",
    "torch._dynamo",
}


def test_denoising_imports_nothing_heavy_but_pytorch(sharp_dicom, tmp_path):
    command = [sys.executable, "-c", PROGRAM, sharp_dicom, "-o", tmp_path]
    modules = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "torch" in modules
    assert not modules & HEAVY
