"""Walks and skip-gram against PecanPy with gensim, and GRAPE: the time each takes to reach the same hit rate.

All get the same pruned graph of Complete Journey up to October, 64 dimensions and the same threads. Each is run with
ever more walks until it reaches the target on November's orders. Its time is interpolated between the last two runs.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numba
import numpy as np
import polars as pl
import scipy.sparse

from benchmarks import report
from benchmarks.graphs import prune_graph
from benchmarks.peers import run as peers
from benchmarks.timing import Times, measure_time
from cobuy.demo.dataset import load_complete_journey
from models.embeddings import skipgram_cpu
from models.embeddings.config import EmbeddingConfig
from models.embeddings.plan import VectorPair, build_plan, initialize_vectors
from models.embeddings.pruning import PrunedGraph
from streams.aggregates.graph import Graph
from streams.common.encoding import find_indices

WALKS_PER_ITEM = (1, 2, 3, 4, 6, 8, 12)  # in a method's successive runs
CASE_COUNT, CART_SIZE, K = 6000, 10, 10
CANDIDATE_COUNT = 6000  # only the most popular items are scored, to keep scoring quick
POPULARITY_EXPONENTS = (0.3, 0.5, 0.75, 1.0)  # each method is scored with the one that suits it best
TARGET_HIT_RATE = 0.085  # all methods reach it; with their fastest settings, the peers plateau near 0.09

type TrainFunction = Callable[[int], tuple[Times, VectorPair]]  # takes the walks per item


class LeaveOneOutTask:
    """Orders with one item held out, which the other items must rank in the top `K`."""

    def __init__(self, lines: pl.DataFrame, graph: Graph, popularity: np.ndarray) -> None:
        lines = lines.with_columns(item=find_indices(graph.items, lines["item_id"])).filter(pl.col("item") >= 0)
        orders = lines.group_by("order_id").agg(pl.col("item").unique().sort()).sort("order_id")["item"].to_list()
        rng = np.random.default_rng(0)
        orders = [rng.permutation(items)[: CART_SIZE + 1] for items in orders if len(items) > 1]
        cases = [orders[index] for index in rng.permutation(len(orders))[:CASE_COUNT]]
        cart_items = np.concatenate([case[1:] for case in cases])
        offsets = np.cumsum([0, *(len(case) - 1 for case in cases)])
        shape = len(cases), len(popularity)
        self.carts = scipy.sparse.csr_array((np.ones(len(cart_items), "f"), cart_items, offsets), shape)
        self.query_items, self.candidates = np.unique(cart_items), np.argsort(-popularity)[:CANDIDATE_COUNT]
        self.targets = np.array([case[0] for case in cases])
        self.popularity = (popularity[self.candidates] / popularity.max()).astype("f")

    def compute_hit_rate(self, inputs: np.ndarray, outputs: np.ndarray) -> float:
        """Score each candidate by the sum, over the cart's items, of its softmax probability."""
        lift = inputs[self.query_items] @ outputs[self.candidates].T
        lift = np.exp(lift - lift.max(axis=1, keepdims=True))
        hit_rates = []
        for exponent in POPULARITY_EXPONENTS:
            prior = self.popularity**exponent
            scores = (self.carts[:, self.query_items].multiply(1 / (lift @ prior)).tocsr() @ lift) * prior
            scores[self.carts[:, self.candidates].nonzero()] = -1
            top_items = self.candidates[np.argpartition(-scores, K)[:, :K]]
            hit_rates.append(float((top_items == self.targets[:, None]).any(axis=1).mean()))
        return max(hit_rates)


def train_cobuy(graph: PrunedGraph, walks_per_item: int) -> tuple[Times, VectorPair]:
    config = EmbeddingConfig(walks_per_item=walks_per_item)
    with measure_time() as times:
        vectors = initialize_vectors(len(graph.popularity), config.dimensions, seed=0)
        skipgram_cpu.train_vectors(*vectors, build_plan(graph, config, seed=0))
    return times, vectors


def train_peer(peer: str, directory: Path, walks_per_item: int) -> tuple[Times, VectorPair]:
    times = peers.train_embeddings(peer, directory, walks_per_item, numba.config.NUMBA_NUM_THREADS)
    with np.load(directory / "vectors.npz") as vectors:
        return times, (vectors["inputs"], vectors["outputs"])


def measure_time_to_target(
    name: str, train: TrainFunction, compute_hit_rate: Callable[..., float], target: float, timeout_seconds: float
) -> report.Row:
    """Train with more walks until the hit rate reaches `target`, or one run exceeds `timeout_seconds`."""
    hit_rates, runs = [], []
    for walks_per_item in WALKS_PER_ITEM:
        times, vectors = train(walks_per_item)
        hit_rates.append(compute_hit_rate(*vectors))
        runs.append(times)
        print(f"{name}: {walks_per_item} walks, {times['seconds']:.2f} s, hit rate {hit_rates[-1]:.4f}", flush=True)
        if hit_rates[-1] >= target or times["seconds"] > timeout_seconds:
            break
    last_run = {"last run's walks per item": walks_per_item, "last run's hit rate": hit_rates[-1]}
    if hit_rates[-1] < target:
        return {"method": name, **times, **last_run, "note": "did not reach the target, so a lower bound"}
    times = {clock: float(np.interp(target, hit_rates[-2:], [run[clock] for run in runs[-2:]])) for clock in times}
    return {"method": name, **times, **last_run}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout", type=float, default=15, help="a method stops after a run of this many seconds")
    parser.add_argument("--peers", nargs="*", default=["pecanpy", "grape"], choices=["pecanpy", "grape"])
    options = parser.parse_args()
    lines, month = load_complete_journey(), pl.col("time").dt.month()
    graph = Graph.from_baskets(lines.filter(month <= 10).select("item_id", order="order_id"), 200)
    pruned = prune_graph(graph)
    task = LeaveOneOutTask(lines.filter(month == 11), graph, pruned.popularity)

    train_cobuy(pruned, 1)  # compiles the kernels
    times, vectors = train_cobuy(pruned, EmbeddingConfig.walks_per_item)
    print(f"cobuy's defaults: {times['seconds']:.2f} s, hit rate {task.compute_hit_rate(*vectors):.4f}")
    print(f"best sellers: hit rate {task.compute_hit_rate(*map(np.zeros_like, vectors)):.4f}")
    with tempfile.TemporaryDirectory() as directory:
        weights = (pruned.weights / pruned.weights.mean()).clip(min=1e-6)  # the peers reject a weight of 0
        np.savez(Path(directory, "graph.npz"), offsets=pruned.offsets, neighbors=pruned.neighbors, weights=weights)
        methods = {"cobuy": partial(train_cobuy, pruned)}
        methods |= {peer: partial(train_peer, peer, Path(directory)) for peer in options.peers}
        rows = [
            measure_time_to_target(name, train, task.compute_hit_rate, TARGET_HIT_RATE, options.timeout)
            for name, train in methods.items()
        ]
    thread_count = numba.config.NUMBA_NUM_THREADS
    report.print_comparison(f"Walks and skip-gram to a hit rate of {TARGET_HIT_RATE}, threads: {thread_count}", rows)


if __name__ == "__main__":
    main()
