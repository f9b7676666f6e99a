import logging
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest

from index import vector_index
from index.vector_index import VectorIndex
from tests.support.synthetic_embeddings import compute_recall, train_large_catalog

requires_gpu = pytest.mark.skipif(not faiss.get_num_gpus(), reason="FAISS finds no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_gpu)])


def generate_vectors(item_count, dimension_count=65):
    return np.random.default_rng(0).normal(size=(2, item_count, dimension_count)).astype(np.float32)


@on_each_device
def test_a_small_catalog_is_searched_exactly(device):
    inputs, outputs = generate_vectors(500)
    index = VectorIndex(outputs, inputs, device)
    indices, scores = index.search(inputs[:30], 10)
    expected = inputs[:30] @ outputs.T
    assert index.device.startswith(device)
    assert (indices == np.argsort(-expected)[:, :10]).all()
    assert scores == pytest.approx(np.take_along_axis(expected, indices, axis=1), abs=1e-3)


@on_each_device
@pytest.mark.parametrize(("item_count", "query_count", "k"), [(0, 2, 5), (3, 2, 5), (3, 0, 5), (3, 2, 0), (3, 1, 5000)])
def test_short_results_are_padded(device, item_count, query_count, k):
    index = VectorIndex(np.ones((item_count, 4), np.float32), device=device)
    indices, scores = index.search(np.ones((query_count, 4), np.float32), k)
    assert indices.shape == scores.shape == (query_count, k)
    assert (indices[:, :item_count] >= 0).all()
    assert (indices[:, item_count:] == -1).all()
    assert np.isneginf(scores[:, item_count:]).all()


@on_each_device
def test_approximate_search_of_a_large_catalog_has_high_recall(device):
    embeddings = train_large_catalog()
    index = VectorIndex(embeddings.outputs, embeddings.inputs, device)
    assert not index.is_exact
    popular_items = np.argsort(-embeddings.outputs[:, -1])[:3000:10]
    for query_items in (np.arange(0, len(embeddings.item_ids), 40), popular_items):
        assert compute_recall(embeddings, query_items, index.search(embeddings.inputs[query_items], 100)[0]) >= 0.95


@on_each_device
def test_unclustered_vectors_are_searched_exactly(device):
    inputs, outputs = generate_vectors(11_000)
    assert VectorIndex(outputs, inputs, device).is_exact


@on_each_device
def test_a_large_catalog_of_untrained_vectors_returns_results(device):
    inputs = np.zeros((11_000, 65), np.float32)
    inputs[:, -1] = 1
    assert (VectorIndex(inputs * 0, inputs, device).search(inputs[:1], 10)[0] >= 0).all()


@on_each_device
def test_concurrent_searches_equal_sequential_ones(device):
    embeddings = train_large_catalog()
    index = VectorIndex(embeddings.outputs, embeddings.inputs, device)

    def search_items(start):
        return index.search(embeddings.inputs[start : start + 3], 20)[0].tolist()

    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(search_items, range(400))) == [search_items(start) for start in range(400)]


@on_each_device
def test_a_search_scores_a_bounded_number_of_unclustered_items(device, monkeypatch):
    monkeypatch.setattr(vector_index, "MAX_SCORED_ITEMS", 500)
    inputs, outputs = generate_vectors(12_000, 32)
    indices, _ = VectorIndex(outputs, inputs, device).search(inputs[:20], 2_000)
    assert 250 < (indices >= 0).sum(axis=1).mean() < 750


def assert_cpu_fallback(device):
    vectors = np.eye(4, dtype=np.float32)
    index = VectorIndex(vectors, device=device)
    assert index.device == "cpu"
    assert index.search(vectors, 1)[0].ravel().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("device", "levels"), [("cpu", []), ("auto", ["INFO"]), ("cuda", ["WARNING"])])
def test_a_server_without_a_driver_searches_on_the_cpu(device, levels, monkeypatch, caplog):
    monkeypatch.setattr(vector_index, "DRIVER_LIBRARY", "libmissing.so.1")
    with caplog.at_level(logging.INFO, vector_index.log.name):
        assert_cpu_fallback(device)
    assert [record.levelname for record in caplog.records] == levels


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (vector_index.GPU_PROBE_SCRIPT, "cannot use cuda:99: "),
        ("import os; os.write(2, b'CUDA error 209'); os.kill(os.getpid(), 9)", "cannot use cuda:99: CUDA error 209"),
    ],
    ids=["missing GPU", "crash"],
)
def test_a_failed_probe_falls_back_to_the_cpu_with_the_reason(script, reason, monkeypatch, caplog):
    monkeypatch.setattr(vector_index, "DRIVER_LIBRARY", None)  # loads the running program, so a driver is found
    monkeypatch.setattr(vector_index, "GPU_PROBE_SCRIPT", script)
    assert_cpu_fallback("cuda:99")
    assert reason in caplog.text
