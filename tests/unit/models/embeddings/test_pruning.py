import math
from collections import Counter
from functools import partial
from itertools import permutations

import numpy as np
import pytest

from models.embeddings.pruning import prune_edges
from streams.aggregates import sliced_graph
from tests.support.synthetic_embeddings import build_graph


def prune_baskets(baskets, max_edges_per_item, part_count=1):
    graph = sliced_graph.SlicedGraph([partial(build_graph, baskets[part::part_count]) for part in range(part_count)])
    return graph.items, prune_edges(graph.iter_slices("weights"), graph.popularity, graph.degrees, max_edges_per_item)


@pytest.mark.parametrize(("part_count", "max_slice_edges"), [(1, 10_000), (5, 60)], ids=["one slice", "many slices"])
@pytest.mark.parametrize("seed", range(20))
def test_each_item_keeps_the_strongest_edges_by_weight_and_lift(seed, part_count, max_slice_edges, monkeypatch):
    rng = np.random.default_rng(seed)
    baskets = [list({f"i{item}" for item in rng.zipf(1.4, rng.integers(1, 7)) % 40}) for _ in range(150)]
    max_edges_per_item = int(rng.integers(1, 9))
    weights, popularity = Counter(), Counter()
    for basket in baskets:
        for a, b in permutations(basket, 2):
            weights[a, b] += (1 << 20) // len(basket)
            popularity[a] += (1 << 20) // len(basket)
    strengths = {
        (a, b): weight * math.log(weight * popularity.total() / popularity[a] / popularity[b])
        for (a, b), weight in weights.items()
    }
    monkeypatch.setattr(sliced_graph, "MAX_SLICE_EDGES", max_slice_edges)

    item_ids, pruned = prune_baskets(baskets, max_edges_per_item, part_count)

    for row, item_id in enumerate(item_ids):
        edges = slice(pruned.offsets[row], pruned.offsets[row + 1])
        expected = sorted(strength for (a, _), strength in strengths.items() if a == item_id and strength > 0)
        assert sorted(pruned.weights[edges]) == pytest.approx(expected[-max_edges_per_item:] or [0], rel=1e-5)
        neighbor_strengths = [strengths.get((item_id, other), 0) for other in item_ids.gather(pruned.neighbors[edges])]
        assert neighbor_strengths == pytest.approx(list(pruned.weights[edges]), rel=1e-5)
        assert pruned.popularity[row] == popularity[item_id]


def test_an_item_without_edges_gets_a_self_loop():
    _, pruned = prune_baskets([["a", "c"], ["b"]], 30)
    assert pruned.neighbors.tolist() == [2, 1, 0]
