import numpy as np
import polars as pl
import pytest

from models.embeddings.search import MAX_EXACT_SCORES, search_top_k
from models.embeddings.vectors import Embeddings
from tests.support.devices import TORCH_DEVICES
from tests.support.synthetic_embeddings import compute_recall, train_large_catalog

pytestmark = pytest.mark.parametrize("device", TORCH_DEVICES)


def generate_embeddings(item_count):
    vectors = np.random.default_rng(0).normal(size=(2, item_count, 9)).astype(np.float32)
    return Embeddings(pl.Series(range(item_count)).cast(str), *vectors)


@pytest.mark.parametrize("query_items", [None, np.array([7, 7, 0]), np.array([], int)])
def test_a_small_catalog_is_searched_exactly(device, query_items):
    embeddings = generate_embeddings(300)
    expected = (embeddings.inputs if query_items is None else embeddings.inputs[query_items]) @ embeddings.outputs.T
    indices, scores = search_top_k(embeddings, 5, device, query_items)
    assert (indices == np.argsort(-expected)[:, :5]).all()
    assert scores == pytest.approx(np.take_along_axis(expected, indices, axis=1), abs=1e-5)


@pytest.mark.parametrize("item_count", [0, 2])
def test_short_results_are_padded(device, item_count):
    indices, scores = search_top_k(generate_embeddings(item_count), 4, device)
    assert indices.shape == (item_count, 4)
    assert (indices[:, item_count:] == -1).all()
    assert np.isneginf(scores[:, item_count:]).all()


def test_approximate_search_of_a_large_catalog_has_high_recall(device):
    embeddings = train_large_catalog()
    assert len(embeddings.item_ids) ** 2 > MAX_EXACT_SCORES
    indices, _ = search_top_k(embeddings, 50, device)
    query_items = np.arange(0, len(indices), 40)
    assert compute_recall(embeddings, query_items, indices[query_items]) > 0.95
