"""Inference with several networks that were trained from different seeds."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


@torch.no_grad()
def predict_ensemble_mean(
    networks: Sequence[nn.Module], batches: Iterable[Sequence[object]], extract_prediction: Callable[[Any], Tensor]
) -> NDArray[np.float32]:
    """Average `extract_prediction(network(*batch))` over `networks`, and concatenate the batches on the last axis."""
    means = [torch.stack([extract_prediction(network(*batch)) for network in networks]).mean(0) for batch in batches]
    return torch.cat(means, -1).cpu().numpy()
