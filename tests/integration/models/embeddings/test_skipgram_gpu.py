"""The torch implementation of walks and skip-gram, on each torch device."""

import numpy as np
import pytest
import torch

from benchmarks.graphs import generate_clustered_graph, prune_graph
from models.embeddings import skipgram_gpu
from models.embeddings.config import EmbeddingConfig
from models.embeddings.plan import build_plan
from tests.support.devices import TORCH_DEVICES


@pytest.fixture(scope="module")
def graph():
    return prune_graph(generate_clustered_graph(40, 10))


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_steps_follow_the_weights(graph, device):
    table = [torch.from_numpy(array).to(device) for array in build_plan(graph, EmbeddingConfig(), 0).edges]
    expected = np.zeros((40, 40))
    expected[np.repeat(np.arange(40), np.diff(graph.offsets)), graph.neighbors] = graph.weights
    sources = torch.arange(40, device=device).repeat(10_000)

    targets = skipgram_gpu.sample_items(table, sources, torch.Generator(device).manual_seed(0))

    frequencies = torch.bincount(sources * 40 + targets, minlength=1600).view(40, 40).cpu().numpy() / 10_000
    assert (frequencies[expected == 0] == 0).all()
    assert frequencies == pytest.approx(expected / expected.sum(axis=1, keepdims=True), abs=0.025)


def test_a_step_reads_nothing_back_from_the_device(graph):
    """Tensors on the "meta" device have no values, so an operation that would wait for a GPU raises there."""
    plan = build_plan(graph, EmbeddingConfig(), 0)
    *table, pair_rates = (torch.from_numpy(array).to("meta") for array in (*plan.edges, plan.pair_weights))
    samples = skipgram_gpu.sample_items(table, torch.zeros(9, 12, dtype=torch.int32, device="meta"), torch.Generator())
    skipgram_gpu.update_vectors(*torch.zeros(2, 40, 64, device="meta"), samples, pair_rates)
    assert samples.is_meta
