import numba
import numpy as np
import pytest

from benchmarks.graphs import generate_clustered_graph, prune_graph
from models.embeddings.alias_table import build_alias_table, build_single_row_table, sample_items
from models.embeddings.config import EmbeddingConfig
from models.embeddings.parallel import process_blocks
from models.embeddings.plan import build_plan
from models.embeddings.walks import generate_samples, generate_walks

ITEM_COUNT, WALKS_PER_ITEM = 12, 10_000


def generate_edges(seed):
    """Return a random alias table, and the same distributions as a transition matrix."""
    rng, shape = np.random.default_rng(seed), (ITEM_COUNT, ITEM_COUNT)
    weights = rng.pareto(1, shape) * (rng.random(shape) < 0.4) + np.roll(np.eye(ITEM_COUNT), 1, axis=1)
    rows, columns = weights.nonzero()
    offsets = np.searchsorted(rows, np.arange(ITEM_COUNT + 1))
    edges = build_alias_table(offsets, columns.astype(np.int32), weights[rows, columns].astype(np.float32))
    return edges, weights / weights.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("seed", range(5))
def test_steps_follow_the_weights(seed):
    edges, transitions = generate_edges(seed)
    origins = np.tile(np.arange(ITEM_COUNT, dtype=np.int32), WALKS_PER_ITEM)

    walks = generate_walks(edges, origins, 3, counter=seed << 32)

    assert (walks[:, 0] == origins).all()
    assert (transitions[walks[:, :-1], walks[:, 1:]] > 0).all()
    for step in (1, 3):
        counts = np.bincount(origins * ITEM_COUNT + walks[:, step], minlength=transitions.size)
        expected = np.linalg.matrix_power(transitions, step)
        assert counts.reshape(transitions.shape) / WALKS_PER_ITEM == pytest.approx(expected, abs=0.025)


def test_samples_depend_on_the_seed_and_not_on_the_thread_count(monkeypatch):
    graph = prune_graph(generate_clustered_graph(100, 10))

    def collect_samples(seed, thread_count):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", thread_count)
        plan, blocks = build_plan(graph, EmbeddingConfig(), seed), {}
        process_blocks(lambda block: blocks.update({block.start: generate_samples(plan, block)}), 30_000)
        return np.vstack([blocks[start] for start in sorted(blocks)])

    expected = collect_samples(seed=1, thread_count=1)
    assert (collect_samples(seed=1, thread_count=3) == expected).all()
    assert (collect_samples(seed=2, thread_count=3) != expected).any()


def test_an_item_of_weight_zero_is_never_sampled():
    weights = np.random.default_rng(0).random(1000) * (np.arange(1000) % 2)
    assert (sample_items(build_single_row_table(weights), np.zeros(100_000, np.int32), 0) % 2 == 1).all()
