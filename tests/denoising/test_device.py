"""With no GPU at hand, these check what is asked of PyTorch."""

from concurrent.futures import ThreadPoolExecutor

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


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_tf32_is_off_until_the_last_slab_on_a_gpu_ends_and_then_is_the_hosts_again(precision):
    before = torch.backends.cudnn.conv.fp32_precision
    first, second = (autocast(torch.device("cuda"), precision, training=False) for _ in range(2))
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(first.__enter__).result()
        with second:
            other_thread.submit(first.__exit__, None, None, None).result()
            assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before == "tf32"
