"""One contract for the CPU and GPU kernels."""

import numpy as np
import pytest
import torch

from benchmarks.graphs import prune_graph
from models.common.job import JobContext
from models.embeddings import skipgram_cpu, skipgram_gpu
from models.embeddings.config import EmbeddingConfig
from models.embeddings.plan import build_plan
from models.embeddings.training import train_embeddings
from models.embeddings.vectors import Embeddings
from streams.aggregates.sliced_graph import SlicedGraph
from tests.support.devices import TORCH_DEVICES
from tests.support.synthetic_embeddings import build_graph, generate_clustered_baskets

BASKETS = generate_clustered_baskets()

# Only "cpu" selects the numba kernel, so "cpu:0" tests the GPU code without a GPU.
on_each_device = pytest.mark.parametrize("device", [*TORCH_DEVICES, "cpu:0"])


@pytest.fixture(autouse=True)
def single_thread(monkeypatch):
    """Threads update the vectors without locks, so only a single thread is deterministic."""
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 1)


def train_on_baskets(baskets, device="cpu", previous=None):
    graph = SlicedGraph.from_graph(build_graph(baskets))
    return train_embeddings(graph, EmbeddingConfig(), JobContext(device), previous)


def get_complements(embeddings, item_id, count):
    scores = embeddings.outputs @ embeddings.inputs[embeddings.item_ids.index_of(item_id)]
    return [other for other in embeddings.item_ids.gather(np.argsort(-scores)) if other != item_id][:count]


def compute_cluster_precision(embeddings):
    item_ids = [item_id for item_id in embeddings.item_ids if "/" in item_id]
    pairs = [(item_id, other) for item_id in item_ids for other in get_complements(embeddings, item_id, 8)]
    return np.mean([item_id.split("/")[0] == other.split("/")[0] for item_id, other in pairs])


@on_each_device
def test_items_of_the_same_cluster_rank_first_despite_a_bag_in_half_of_all_orders(device):
    assert compute_cluster_precision(train_on_baskets(BASKETS, device)) > 0.95


@on_each_device
def test_a_pair_linked_only_through_a_third_item_is_found(device):
    embeddings = train_on_baskets(BASKETS + [["tent", "pegs"], ["pegs", "mallet"]] * 40, device)
    assert set(get_complements(embeddings, "tent", 2)) == {"pegs", "mallet"}
    assert set(get_complements(embeddings, "mallet", 2)) == {"pegs", "tent"}


@on_each_device
def test_the_more_probable_of_two_complements_scores_higher(device):
    embeddings = train_on_baskets(BASKETS + [["pasta", "sauce"]] * 200 + [["pasta", "truffle"]] * 10, device)
    assert get_complements(embeddings, "pasta", 1) == ["sauce"]


@on_each_device
def test_a_refresh_keeps_existing_vectors_and_trains_new_items(device):
    before = train_on_baskets([*BASKETS, ["removed", "0/0"], ["saucer"]], device)
    after = train_on_baskets(BASKETS + [["0 cup", "saucer"]] * 40, device, previous=before)

    assert compute_cluster_precision(after) > 0.95
    assert get_complements(after, "0 cup", 1) == ["saucer"]
    old, new = (embeddings.inputs[embeddings.item_ids.index_of("7/3"), :-1] for embeddings in (before, after))
    assert old @ new / np.linalg.norm(old) / np.linalg.norm(new) > 0.95


@on_each_device
def test_an_item_without_edges_gets_the_best_sellers_and_ranks_last(device):
    embeddings = train_on_baskets([*BASKETS, ["isolated"]], device)
    assert get_complements(embeddings, "isolated", 1) == ["bag"]
    assert "isolated" not in get_complements(embeddings, "3/3", 150)


@on_each_device
@pytest.mark.parametrize("baskets", [[], [["a"]], [["a", "b"]], [["hub", str(leaf)] for leaf in range(300)]])
def test_degenerate_graphs_give_bounded_vectors(device, baskets):
    embeddings = train_on_baskets(baskets, device, previous=train_on_baskets([], device))
    assert embeddings.inputs.shape == embeddings.outputs.shape == (len(embeddings.item_ids), 65)
    assert embeddings.inputs.dtype == embeddings.outputs.dtype == np.float32
    assert (np.abs(embeddings.inputs @ embeddings.outputs.T) < 50).all()


def test_previous_vectors_of_another_dimension_are_ignored():
    previous = Embeddings(build_graph(BASKETS).items, *np.ones((2, 201, 9), np.float32))
    assert compute_cluster_precision(train_on_baskets(BASKETS, previous=previous)) > 0.95


def test_both_kernels_follow_the_gradient_of_the_skip_gram_loss():
    vectors = np.random.default_rng(0).normal(0, 0.3, (2, 20, 64)).astype(np.float32)
    pair_rates = build_plan(prune_graph(build_graph([])), EmbeddingConfig(), 0).pair_weights * np.float32(0.05)
    samples = np.array([[3, 5, 3, 7, 1, 0, 9, 9, 11, 5, 13, 14]], np.int32)
    inputs, outputs = (torch.tensor(matrix, requires_grad=True) for matrix in vectors)
    for (i, j), rate in np.ndenumerate(pair_rates):
        if (a := samples[0, i]) != (b := samples[0, j]):
            (torch.nn.functional.logsigmoid(inputs[a] @ outputs[b] * (1 if j < 6 else -1)) * float(rate)).backward()
    expected = vectors + np.stack([inputs.grad, outputs.grad])
    tensors = torch.tensor(vectors)

    skipgram_cpu.compile_kernel(64, 6)(*vectors, samples, pair_rates)
    skipgram_gpu.update_vectors(*tensors, torch.tensor(samples), torch.tensor(pair_rates))

    assert vectors == pytest.approx(expected, abs=5e-4)
    assert tensors.numpy() == pytest.approx(expected, abs=1e-5)


def test_embeddings_round_trip_through_a_model():
    embeddings = train_on_baskets([["a", "b"]])
    restored = Embeddings.from_model(embeddings.to_model())
    assert restored.item_ids.to_list() == ["a", "b"]
    assert (restored.inputs @ restored.outputs.T == embeddings.inputs @ embeddings.outputs.T).all()
