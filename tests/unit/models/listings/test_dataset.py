import numpy as np
import pytest

from models.listings.dataset import build_batches, compute_region_features
from models.listings.features import EncodedListings


@pytest.mark.parametrize("seed", range(10))
def test_batches_contain_each_row_once_grouped_by_graph(seed):
    rng = np.random.default_rng(seed)
    graph_indices = rng.integers(0, rng.integers(1, 80), 2_000)
    rows = rng.permutation(2_000)[: rng.integers(1, 2_000)]
    groups = np.concatenate(build_batches(rows, graph_indices, rng.integers(1, 5_000), rng))
    assert sorted(groups[groups >= 0]) == sorted(rows)
    assert ((graph_indices[groups] == graph_indices[groups[:, :1]]) | (groups < 0)).all()


def test_region_features_ignore_excluded_listings():
    listings = EncodedListings(None, None, regions=np.array([0, 1, 0, 1]), categories=np.zeros(4, int))
    is_included = np.array([True, True, True, False])
    first, second = (
        compute_region_features(listings, np.array([1.0, 0, 1, last]), is_included, (2, 1)) for last in (0, 99)
    )
    assert (first == second).all()
    assert first[0, 0, 1] > 0 > first[1, 0, 1]
