"""Trains a demand network on a shop's history, and predicts the target month.

A graph is one category in one month, over all regions. It is the unit of batching.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.common.ensemble import predict_ensemble_mean
from models.common.monthly import FloatArray
from models.common.region_graph import RegionGraph
from models.common.spatial_layers import SpatialArchitecture
from models.common.trainer import TrainingSchedule, fit_network
from models.demand.features import EPSILON, DemandHistory
from models.demand.network import DemandNetwork, compute_demand_loss

LEARNING_RATE, WEIGHT_DECAY = 0.006, 0.05
STEPS_PER_EPOCH = 15
# A short history overfits early, so there is one epoch per month beyond the first EPOCH_OFFSET_MONTHS.
EPOCH_RANGE, EPOCH_OFFSET_MONTHS = (5, 36), 5
BATCH_CELLS, BATCH_GRAPH_RANGE = 2_048, (4, 64)
SAMPLE_CELLS, MIN_SAMPLE_GRAPHS = 300_000, 128  # the approximate size of the training sample
FEATURE_CHUNK_CELLS = 100_000  # bounds memory during prediction
FORWARD_CHUNK_CELLS = 4_096  # keeps the messages of a forward pass in the CPU cache
EXAMPLE_HALF_LIFE_MONTHS = 18


class DemandExamples(NamedTuple):
    features: Tensor  # [region, graph, feature]
    estimates: Tensor  # [region, graph, factor, estimate]
    units: Tensor  # [region, graph]
    sampling_weights: Tensor  # [graph]: proportional to the probability of being drawn into a batch
    loss_weights: Tensor  # [graph]


def train_network(
    history: DemandHistory,
    region_graph: RegionGraph,
    architecture: SpatialArchitecture,
    device: str,
    seed: int,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> DemandNetwork:
    torch.manual_seed(seed)
    features, estimates, units, sampling_weights, loss_weights = _sample_examples(history, seed, device)
    neighbor_indices, log_weights = map(torch.from_numpy, region_graph)
    network = DemandNetwork(architecture, neighbor_indices, log_weights, features.shape[-1], estimates.shape[-1])
    batch_size = int(np.clip(BATCH_CELLS // len(neighbor_indices), *BATCH_GRAPH_RANGE))

    def draw_batches() -> Tensor:
        return torch.multinomial(sampling_weights, STEPS_PER_EPOCH * batch_size, replacement=True).view(-1, batch_size)

    def compute_loss(graphs: Tensor) -> Tensor:
        mean, relative_error = network(features[:, graphs], estimates[:, graphs])
        return (compute_demand_loss(mean, relative_error, units[:, graphs]) * loss_weights[graphs]).mean()

    epochs = int(np.clip(len(history) - EPOCH_OFFSET_MONTHS, *EPOCH_RANGE))
    schedule = TrainingSchedule(epochs, LEARNING_RATE, WEIGHT_DECAY)
    fit_network(network.to(device), draw_batches, compute_loss, schedule, report_progress=report_progress)
    return network


def predict_demand(networks: list[DemandNetwork], history: DemandHistory, device: str) -> tuple[FloatArray, FloatArray]:
    """Return the ensemble's forecast and its expected absolute error, both in units and [region, category]."""
    shares, relative_errors = predict_ensemble_mean(networks, _iter_target_inputs(history, device), torch.stack)
    total, total_relative_error = history.forecast_total()
    mean = shares / (shares.sum() + EPSILON) * total * history.unit_scales
    return mean, mean * np.hypot(relative_errors, total_relative_error)


def _sample_examples(history: DemandHistory, seed: int, device: str) -> DemandExamples:
    """Importance-sample graphs, favoring large categories and recent months. The loss weights remove the bias."""
    region_count, origins = history.units.shape[2], np.arange(1, len(history))
    age_weights = 0.5 ** ((origins[-1] - origins[:, None]) / EXAMPLE_HALF_LIFE_MONTHS)
    month_weights = age_weights * np.minimum(origins[:, None] / 4, 1)  # the first months have little history
    category_units = history.categories.units
    running_means = category_units.cumsum(0)[:-1] / origins[:, None]
    sizes = (running_means + category_units[:-1]) / 2 + EPSILON  # [origin, category]; from earlier months only
    importance = month_weights * sizes**0.75
    sample_size = max(SAMPLE_CELLS // region_count, MIN_SAMPLE_GRAPHS)
    inclusion_probabilities = (
        np.ones_like(importance)
        if importance.size <= sample_size
        else np.minimum(sample_size * importance / importance.sum(), 1)
    )
    is_sampled = np.random.default_rng(seed).random(importance.shape) < inclusion_probabilities
    parts = []
    for origin, row in enumerate(is_sampled, start=1):
        if len(categories := np.flatnonzero(row)):
            features, estimates = history.compute_inputs(origin, categories)
            estimates[:, :, 0] *= history.totals[origin]  # so that the product of the factors is in units
            parts.append((features, estimates, history.units[categories, origin].T))
    sampling_weights = (importance / inclusion_probabilities)[is_sampled]
    loss_weights = (month_weights / importance)[is_sampled]
    loss_weights /= np.average(loss_weights * sizes[is_sampled], weights=sampling_weights) / region_count
    arrays = (*(np.concatenate(part, 1) for part in zip(*parts, strict=True)), sampling_weights, loss_weights)
    return DemandExamples(*(torch.as_tensor(array, dtype=torch.float32, device=device) for array in arrays))


def _iter_target_inputs(history: DemandHistory, device: str) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the features and estimates of the target month, in batches of consecutive categories."""
    category_count, _, region_count = history.units.shape
    chunk_size, batch_size = max(FEATURE_CHUNK_CELLS // region_count, 1), max(FORWARD_CHUNK_CELLS // region_count, 1)
    for categories in np.split(np.arange(category_count), range(chunk_size, category_count, chunk_size)):
        inputs = history.compute_inputs(len(history), categories)
        features, estimates = (torch.from_numpy(array).to(device) for array in inputs)
        yield from zip(features.split(batch_size, 1), estimates.split(batch_size, 1), strict=True)
