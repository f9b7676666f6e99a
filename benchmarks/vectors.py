"""Embeddings by catalog size: the times of a first training and a refresh, and the index's build, speed and recall."""

import argparse

import polars as pl

from benchmarks import report
from benchmarks.graphs import generate_skewed_orders
from benchmarks.recall import measure_search
from benchmarks.timing import measure_time
from cobuy.demo.dataset import load_complete_journey
from index.vector_index import VectorIndex
from models.common.job import JobContext
from models.embeddings.config import EmbeddingConfig
from models.embeddings.training import train_embeddings
from streams.aggregates.graph import Graph
from streams.aggregates.sliced_graph import SlicedGraph


def measure_shop(name: str, lines: pl.DataFrame, clock: str) -> report.Row:
    graph = Graph.from_baskets(lines, 200)
    with measure_time() as training:
        embeddings = train_embeddings(SlicedGraph.from_graph(graph), EmbeddingConfig(), JobContext())
    with measure_time() as refresh:
        embeddings = train_embeddings(SlicedGraph.from_graph(graph), EmbeddingConfig(), JobContext(seed=1), embeddings)
    with measure_time() as build:
        index = VectorIndex(embeddings.outputs, embeddings.inputs)
    times = {"first training": training[clock], "refresh": refresh[clock], "index build": build[clock]}
    search = measure_search(index, embeddings.inputs, embeddings.outputs, clock)
    return {"shop": name, "items": len(graph.items), "edges": len(graph.neighbors)} | times | search


def generate_lines(item_count: int) -> pl.DataFrame:
    orders, items = generate_skewed_orders(item_count)
    return pl.DataFrame({"order": orders, "item_id": items}).cast({"item_id": pl.String})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="*", default=[100_000, 1_000_000], help="in each generated shop")
    parser.add_argument("--clock", choices=["seconds", "CPU seconds"], default="seconds")
    options = parser.parse_args()
    measure_shop("warm-up", generate_lines(1000), options.clock)
    rows = [
        measure_shop("Complete Journey", load_complete_journey().select("item_id", order="order_id"), options.clock)
    ]
    rows += [measure_shop("generated", generate_lines(item_count), options.clock) for item_count in options.items]
    report.print_table(f"Item vectors and their index, in {options.clock}", rows)


if __name__ == "__main__":
    main()
