"""Synthetic graphs and trained vectors for the embedding and vector search tests."""

from functools import cache

import numpy as np
import polars as pl

from benchmarks.graphs import generate_skewed_orders
from models.common.job import JobContext
from models.embeddings.config import EmbeddingConfig
from models.embeddings.training import train_embeddings
from streams.aggregates.graph import Graph
from streams.aggregates.sliced_graph import SlicedGraph


def build_graph(baskets):
    rows = [(order, item_id) for order, basket in enumerate(baskets) for item_id in basket]
    return Graph.from_baskets(pl.DataFrame(rows, {"order": pl.Int64, "item_id": pl.String}, orient="row"), 200)


def generate_clustered_baskets(cluster_count=20, cluster_size=10, order_count=4000):
    """Each basket has three items "CLUSTER/INDEX" of one cluster. A fifth add a random item, and half add "bag"."""
    rng = np.random.default_rng(0)
    return [
        [f"{cluster}/{index}" for index in rng.choice(cluster_size, 3, replace=False)]
        + [f"{rng.integers(cluster_count)}/{rng.integers(cluster_size)}"] * (rng.random() < 0.2)
        + ["bag"] * (rng.random() < 0.5)
        for cluster in rng.integers(cluster_count, size=order_count)
    ]


@cache
def train_large_catalog():
    """Return embeddings of a catalog with skewed popularity that is too large for exact search."""
    orders, items = generate_skewed_orders(20_000)
    graph = Graph.from_baskets(pl.DataFrame({"order": orders, "item_id": items.astype(str)}), 200)
    return train_embeddings(SlicedGraph.from_graph(graph), EmbeddingConfig(), JobContext())


def compute_recall(embeddings, query_items, results):
    """Return the fraction of `results`, [query, k], that is in the true top k."""
    scores = embeddings.inputs[query_items] @ embeddings.outputs.T
    kth_scores = np.partition(scores, -results.shape[1])[:, [-results.shape[1]]]
    return float(np.mean((np.take_along_axis(scores, results, axis=1) >= kth_scores) & (results >= 0)))
