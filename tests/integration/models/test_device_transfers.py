"""Each forecast model trains on a device other than the host without waiting for it inside an epoch."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from models.common.job import JobContext
from models.common.monthly import find_forecast_months
from models.common.region_graph import build_region_graph
from models.common.spatial_layers import SpatialArchitecture
from models.common.trainer import TrainingSchedule
from models.demand import training as demand_training
from models.demand.features import DemandHistory
from models.listings import job as listings_job
from models.trends import training as trend_training
from models.trends.config import TrendConfig
from models.trends.network import TrendArchitecture
from models.trends.sales import TagSales
from models.trends.totals import compute_tag_totals
from tests.support.synthetic_demand import build_monthly_arrays
from tests.support.synthetic_trends import build_constant_rates, simulate_shop

EPOCHS, STEPS_PER_EPOCH = 2, 2


class TransferRecorder(TorchDispatchMode):
    """Rejects mixed devices for "meta" tensors, as CUDA does, and records each transfer. Transfers return ones."""

    def __init__(self):
        super().__init__()
        self.events = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operation is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            self.events.append("transfer")
            return 1.0
        if operation is torch.ops.aten._to_copy.default and kwargs.get("device") not in (None, args[0].device):
            self.events.append("transfer")
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype), device=kwargs["device"])
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor) and leaf.dim()]
        assert len({tensor.device.type for tensor in tensors}) <= 1, f"{operation} mixes host and device tensors"
        return operation(*args, **kwargs)


def train_demand(monkeypatch, device):
    monkeypatch.setattr(demand_training, "EPOCH_RANGE", (EPOCHS, EPOCHS))
    monkeypatch.setattr(demand_training, "STEPS_PER_EPOCH", STEPS_PER_EPOCH)
    history = DemandHistory(build_monthly_arrays(np.random.default_rng(0).poisson(20, (6, 4, 7))))
    graph = build_region_graph(np.full((4, 2), np.nan), history.orders.sum(1).T, 2)
    network = demand_training.train_network(history, graph, SpatialArchitecture(layers=1), device, seed=0)
    return demand_training.predict_demand([network], history, device)[0]


def train_trends(monkeypatch, device):
    monkeypatch.setattr(trend_training, "SCHEDULE", TrainingSchedule(EPOCHS, 0.01))
    monkeypatch.setattr(trend_training, "MIN_UPDATES", EPOCHS * STEPS_PER_EPOCH)
    snapshot, _ = simulate_shop(build_constant_rates(4, tag_count=5))
    sales = TagSales.from_totals(compute_tag_totals(snapshot, TrendConfig()), find_forecast_months(snapshot))
    trainer = trend_training.TrendTrainer(sales, JobContext(device))
    return trainer.predict_with_dytgraph(sales.list_current_pairs(), TrendArchitecture(), ensemble_size=1)


def train_listings(monkeypatch, device):
    monkeypatch.setattr(listings_job, "SCHEDULE", TrainingSchedule(EPOCHS, 0.01))
    table = pl.DataFrame({"region": ["north", "south"] * 300, "sold": [0, 3] * 300})
    model = listings_job.train_model(table, "sold", JobContext(device), architecture=SpatialArchitecture(layers=1))
    return model.arrays["network.embed.weight"]


@pytest.mark.parametrize("train_model", [train_demand, train_trends, train_listings])
def test_transfers_happen_only_between_epochs(train_model, monkeypatch):
    recorder = TransferRecorder()

    class RecordingOptimizer(torch.optim.SGD):  # the fused AdamW does not support "meta"
        def step(self):
            recorder.events.append("step")

    monkeypatch.setattr(torch.optim, "AdamW", lambda parameters, rate, **_: RecordingOptimizer(parameters, rate))
    with recorder:
        result = train_model(monkeypatch, "meta")

    assert np.isfinite(result).all()
    assert recorder.events.count("step") >= EPOCHS * STEPS_PER_EPOCH
    assert list(pairwise(recorder.events)).count(("transfer", "step")) <= EPOCHS
