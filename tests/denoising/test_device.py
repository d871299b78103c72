"""With no GPU at hand, these check what is asked of PyTorch."""

import pytest
import torch

from monai_psl.denoising.device import autocast, choose_device


@pytest.mark.filterwarnings("error")
def test_a_listed_gpu_that_cannot_run_gives_way_to_the_cpu(monkeypatch):
    def no_kernel(*sizes, device):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with ...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.warns(UserWarning, match="using the CPU.*no kernel image"):
        assert choose_device("auto") == torch.device("cpu")


def test_float32_on_a_gpu_turns_tf32_off_and_leaves_the_hosts_setting():
    before = torch.backends.cudnn.conv.fp32_precision
    with autocast(torch.device("cuda"), "float32"):
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before == "tf32"
