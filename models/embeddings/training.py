"""Trains item embeddings from the co-purchase graph: prune the edges, then run skip-gram on random walks."""

import numpy as np

from models.common.job import JobContext
from models.embeddings import skipgram_cpu
from models.embeddings.config import EmbeddingConfig
from models.embeddings.plan import append_popularity, build_plan, initialize_vectors
from models.embeddings.pruning import prune_edges
from models.embeddings.vectors import Embeddings
from streams.aggregates.sliced_graph import SlicedGraph
from streams.common.encoding import find_indices


def train_embeddings(
    graph: SlicedGraph, config: EmbeddingConfig, context: JobContext, previous: Embeddings | None = None
) -> Embeddings:
    """Train vectors for `graph.items`, in that order. Start from `previous` if it has the same dimensions."""
    pruned = prune_edges(graph.iter_slices("weights"), graph.popularity, graph.degrees, config.edges_per_item)
    inputs, outputs = initialize_vectors(len(graph.items), config.dimensions, context.seed)
    is_pretrained = np.zeros(len(graph.items), np.bool_)
    if previous is not None and previous.inputs.shape[1] == config.dimensions + 1:
        previous_indices = find_indices(previous.item_ids, graph.items)
        # A new item has the index -1, which selects the appended False.
        is_pretrained = np.append(previous.inputs[:, :-1].any(axis=1), False)[previous_indices]
        inputs[is_pretrained] = previous.inputs[previous_indices[is_pretrained], :-1]
        outputs[is_pretrained] = previous.outputs[previous_indices[is_pretrained], :-1]
    plan = build_plan(pruned, config, context.seed, is_pretrained)
    report_progress = context.track_step("embeddings")
    if context.device == "cpu":
        skipgram_cpu.train_vectors(inputs, outputs, plan, report_progress)
    else:
        from models.embeddings import skipgram_gpu

        skipgram_gpu.train_vectors(inputs, outputs, plan, context.device)
        report_progress(1.0)
    return Embeddings(graph.items, *append_popularity(inputs, outputs, pruned.popularity))
