import logging

import pytest
import torch

from models.common.device import select_device
from streams.common.errors import ConfigError

CUDA_ERROR = "CUDA error: no kernel image is available for execution on the device"


def simulate_gpus(monkeypatch, gpu_count, error=None):
    """Make torch list `gpu_count` GPUs, on which an operation raises `error` or else runs on the CPU."""

    def create_tensor(*shape, device):
        if error:
            raise error
        return torch.zeros(shape)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr(torch, "ones", create_tensor)


@pytest.mark.parametrize(
    ("gpu_count", "requested", "expected"),
    [(0, "auto", "cpu"), (1, "auto", "cuda"), (1, "cpu", "cpu"), (2, "cuda:1", "cuda:1")],
)
def test_a_gpu_is_selected_unless_a_device_is_named(monkeypatch, caplog, gpu_count, requested, expected):
    simulate_gpus(monkeypatch, gpu_count)
    with caplog.at_level(logging.WARNING):
        assert select_device(requested) == expected
    assert not caplog.records


@pytest.mark.parametrize(
    ("gpu_count", "requested", "reason"), [(0, "cuda", "no GPU"), (2, "cuda:2", "only cuda:0, cuda:1")]
)
def test_a_missing_gpu_is_a_config_error(monkeypatch, gpu_count, requested, reason):
    simulate_gpus(monkeypatch, gpu_count)
    with pytest.raises(ConfigError, match=f"torch finds {reason};"):
        select_device(requested)


def test_auto_falls_back_from_an_unusable_gpu_with_a_warning(monkeypatch, caplog):
    simulate_gpus(monkeypatch, 1, RuntimeError(f"{CUDA_ERROR}\nFor debugging consider..."))
    assert select_device("auto") == "cpu"
    [record] = caplog.records
    assert record.levelno == logging.WARNING
    assert record.message.endswith(CUDA_ERROR)


def test_an_unusable_gpu_that_is_named_is_a_config_error(monkeypatch):
    simulate_gpus(monkeypatch, 1, RuntimeError(CUDA_ERROR))
    with pytest.raises(ConfigError, match=f"cannot use cuda: {CUDA_ERROR}"):
        select_device("cuda")
