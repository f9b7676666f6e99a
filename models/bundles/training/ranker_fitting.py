"""Fit the ranker network to examples, and export it for inference without torch."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from models.bundles.ranking.ranker import Ranker
from models.bundles.training.examples import PADDING_OFFSET, RankingExamples
from models.bundles.training.network import RankerNetwork, compute_listwise_loss
from models.common.trainer import TrainingSchedule, fit_network

MAX_BATCH_SIZE = 128  # carts
SCHEDULE = TrainingSchedule(epochs=6, learning_rate=4e-3, weight_decay=0.05)
STATISTICS_SAMPLE_SIZE = 4_000  # carts from which the features' mean, standard deviation and bounds are estimated


def fit_ranker(
    examples: Sequence[RankingExamples], device: str, seed: int, report_progress: Callable[[float], None]
) -> Ranker:
    """Train a new network on the concatenation of `examples`."""
    features, offsets, targets = (
        torch.from_numpy(np.concatenate(arrays)).to(device) for arrays in zip(*examples, strict=True)
    )
    stride = max(1, len(features) // STATISTICS_SAMPLE_SIZE)
    sample = features[::stride][offsets[::stride] > PADDING_OFFSET].float()
    mean, std = sample.mean(0), sample.std(0).clamp(min=0.05)
    torch.manual_seed(seed)
    network = RankerNetwork(features.shape[2]).to(device)
    batch_size = min(MAX_BATCH_SIZE, max(16, len(features) // 40))

    def generate_batches() -> Sequence[Tensor]:
        return torch.split(torch.randperm(len(features), device=device), batch_size)

    def compute_loss(cart_indices: Tensor) -> Tensor:
        logits = network(features[cart_indices].float().sub_(mean).div_(std))
        return compute_listwise_loss(logits, offsets[cart_indices], targets[cart_indices])

    fit_network(network, generate_batches, compute_loss, SCHEDULE, report_progress=report_progress)
    return export_ranker(network, mean, std, torch.stack([sample.amin(0), sample.amax(0)]))


def export_ranker(network: RankerNetwork, mean: Tensor, std: Tensor, feature_bounds: Tensor) -> Ranker:
    """Copy the weights of `network`, merging the standardization by `mean` and `std` into its first layer."""
    layers = [torch.column_stack([*layer.parameters()]).detach() for layer in network.layers]
    layers[0][:, :-1] /= std
    layers[0][:, -1] -= layers[0][:, :-1] @ mean
    return Ranker(*(tensor.contiguous().cpu().numpy() for tensor in (feature_bounds, *layers)))
