import numpy as np
import pytest

from models.common.region_graph import build_region_graph
from models.common.spatial_layers import SpatialArchitecture
from models.demand import training
from models.demand.features import DemandHistory
from tests.support.synthetic_demand import build_monthly_arrays

HISTORY = DemandHistory(build_monthly_arrays(np.random.default_rng(0).poisson(20, (6, 4, 7))))
REGION_GRAPH = build_region_graph(np.full((4, 2), np.nan), HISTORY.orders.sum(1).T, 2)


def test_forecast_is_independent_of_the_chunk_sizes(monkeypatch):
    networks = [training.train_network(HISTORY, REGION_GRAPH, SpatialArchitecture(), "cpu", seed=0)]
    expected = np.array(training.predict_demand(networks, HISTORY, "cpu"))
    monkeypatch.setattr(training, "FEATURE_CHUNK_CELLS", 12)
    monkeypatch.setattr(training, "FORWARD_CHUNK_CELLS", 8)
    assert np.array(training.predict_demand(networks, HISTORY, "cpu")) == pytest.approx(expected, rel=1e-4)
