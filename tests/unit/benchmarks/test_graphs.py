import numpy as np
import pytest

from benchmarks.graphs import generate_power_law_graph


def test_a_power_law_graph_has_the_requested_size_distinct_edges_and_hubs():
    graph = generate_power_law_graph(30_000, 200_000)
    rows = np.repeat(np.arange(30_000), np.diff(graph.row_offsets))
    assert len(rows) == pytest.approx(200_000, rel=0.05)
    assert (rows < graph.neighbors).all()
    assert len(np.unique(rows << 32 | graph.neighbors)) == len(rows)
    degrees = np.bincount(np.concatenate([rows, graph.neighbors]))
    assert degrees.max() > 100 * np.median(degrees)
