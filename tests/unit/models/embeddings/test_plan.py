import numpy as np
import pytest

from benchmarks.graphs import generate_clustered_graph, prune_graph
from models.embeddings.config import EmbeddingConfig
from models.embeddings.plan import build_plan
from streams.common.errors import ConfigError


def test_a_refresh_takes_a_fraction_of_the_walks():
    graph = prune_graph(generate_clustered_graph(200, 10))
    first, refresh = (build_plan(graph, EmbeddingConfig(), 0, np.full(200, value)) for value in (False, True))
    assert 0 < refresh.walk_count <= first.walk_count / 4


def test_a_setting_below_one_is_rejected_by_name():
    with pytest.raises(ConfigError, match="steps is 0"):
        EmbeddingConfig(steps=0)
