"""Training steps of the ranker, the trend network and the demand network, on random batches of a realistic shape."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from benchmarks.gpu.synchronization import forbid_host_sync, time_call
from benchmarks.report import Row
from models.bundles.training.network import RankerNetwork, compute_listwise_loss
from models.common.spatial_layers import SpatialArchitecture
from models.common.trainer import TrainingSchedule, fit_network
from models.demand.network import FACTOR_COUNT, DemandNetwork, compute_demand_loss
from models.trends.network import DyTGraph, InputSizes, PairInputs, TagInputs, TrendArchitecture, compute_trend_loss


class TrainingTask(NamedTuple):
    network: nn.Module
    batch: Any
    compute_loss: Callable[[Any], Tensor]

    def fit_batch(self, step_count: int) -> None:
        fit_network(self.network, lambda: [self.batch] * step_count, self.compute_loss, TrainingSchedule(1, 0.003))

    def evaluate_loss(self) -> float:
        self.network.eval()
        return self.compute_loss(self.batch).item()


def measure_networks(device: str, step_count: int) -> list[Row]:
    return [{"network": name} | _measure_network(name, device, step_count) for name in TASK_BUILDERS]


def build_task(name: str, device: str) -> TrainingTask:
    """Build the task called `name`, with the same weights and batch on every device."""
    torch.manual_seed(0)
    network, batch, compute_loss = TASK_BUILDERS[name]()
    return TrainingTask(network.to(device), tree_map(lambda tensor: tensor.to(device), batch), compute_loss)


def _measure_network(name: str, device: str, step_count: int) -> Row:
    """Time `step_count` steps, which must not wait for the GPU.

    The result is correct if the loss falls, and the CPU computes the same loss from the trained weights.
    """
    build_task(name, device).fit_batch(2)  # loads the kernels
    task, reference = build_task(name, device), build_task(name, "cpu")
    seconds = time_call(forbid_host_sync(device)(lambda: task.fit_batch(step_count)), device)
    initial_loss, loss = reference.evaluate_loss(), task.evaluate_loss()
    reference.network.load_state_dict(task.network.state_dict())
    is_correct = loss < initial_loss and math.isclose(loss, reference.evaluate_loss(), rel_tol=2e-3, abs_tol=1e-4)
    return {"correct": is_correct, "steps a second": step_count / seconds, "loss": loss}


def _build_ranker_task(cart_count: int = 128, candidate_count: int = 256, feature_count: int = 48) -> TrainingTask:
    network, features = RankerNetwork(feature_count), torch.randn(cart_count, candidate_count, feature_count)
    targets = (8 * features[..., 0]).softmax(dim=1)
    batch = features, torch.zeros_like(targets), targets
    return TrainingTask(network, batch, lambda batch: compute_listwise_loss(network(batch[0]), *batch[1:]))


def _build_trend_task(
    tag_count: int = 100, community_count: int = 8, month_count: int = 12, feature_count: int = 12
) -> TrainingTask:
    sizes = InputSizes(community_count, month_count, feature_count, feature_count, month_count, threshold_count=3)
    network, pair_count = DyTGraph(sizes, TrendArchitecture()), tag_count * community_count
    neighbors, pair_indices = torch.randint(community_count, (3 * tag_count * month_count,)), torch.arange(pair_count)
    tags = TagInputs(
        *torch.randn(2, tag_count, month_count, feature_count), neighbors, torch.arange(0, len(neighbors), 3)
    )
    features, lags = (
        torch.randn(pair_count, month_count, feature_count),
        torch.randn(pair_count, month_count, month_count),
    )
    prior = torch.zeros(pair_count, month_count)
    pairs = PairInputs(pair_indices // community_count, pair_indices % community_count, features, lags, prior)
    batch = tags, pairs, (features[..., : sizes.threshold_count] > 1).float(), torch.ones_like(prior)
    return TrainingTask(network, batch, lambda batch: compute_trend_loss(network(*batch[:2]), *batch[2:]))


def _build_demand_task(
    region_count: int = 100, graph_count: int = 20, feature_count: int = 24, estimate_count: int = 6
) -> TrainingTask:
    neighbors = torch.randint(region_count, (region_count, 8)), -torch.rand(region_count, 8)
    network = DemandNetwork(SpatialArchitecture(), *neighbors, feature_count, estimate_count)
    features = torch.randn(region_count, graph_count, feature_count)
    estimates = 2 * torch.rand(region_count, graph_count, FACTOR_COUNT, estimate_count)

    def compute_loss(batch: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        """The training loss reweights the cells at each step, so evaluation uses the mean absolute error."""
        (mean, error), units = network(*batch[:2]), batch[2]
        return (compute_demand_loss(mean, error, units) if network.training else (mean - units).abs()).mean()

    return TrainingTask(network, (features, estimates, estimates[..., 0].prod(dim=-1)), compute_loss)


TASK_BUILDERS = {"ranker": _build_ranker_task, "trend network": _build_trend_task, "demand network": _build_demand_task}
