"""Resolves the `device` setting to a device that torch can use."""

import logging

import torch

from streams.common.errors import ConfigError

log = logging.getLogger(__name__)


def select_device(requested: str = "auto") -> str:
    """Return the torch device for `requested`, which is "auto", "cpu", "cuda" or "cuda:N".

    "auto" selects "cuda" if it works, and otherwise "cpu". Any other device that fails raises `ConfigError`.
    """
    device = "cuda" if requested == "auto" else requested
    if device == "cpu" or (failure := _probe_gpu(device)) is None:
        return device
    if requested != "auto":
        raise ConfigError(f'device is "{requested}" but {failure}; set device to "auto" or "cpu", or see docs/gpu.md')
    log.log(logging.WARNING if torch.cuda.device_count() else logging.INFO, "training on the CPU: %s", failure)
    return "cpu"


def _probe_gpu(device: str) -> str | None:
    """Run a small matrix product on `device`. Return why it failed, or None if it succeeded.

    torch also lists GPUs that it cannot use, such as those with a driver or an architecture too old for its wheel.
    """
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if ("cuda:0" if device == "cuda" else device) not in gpus:
        return f"torch finds only {', '.join(gpus)}" if gpus else "torch finds no GPU"
    try:
        matrix = torch.ones(8, 8, device=device)
        (matrix @ matrix).sum().item()
    except Exception as error:  # the type depends on the CUDA call that fails
        return f"torch {torch.__version__} cannot use {device}: " + str(error).strip().partition("\n")[0]
    return None
