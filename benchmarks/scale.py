"""One 10-step walk from every item of a synthetic graph of the paper's size: 30M items, 200M edges. Needs 12 GB."""

import argparse
import resource
import sys

import numba
import numpy as np

from benchmarks import report
from benchmarks.graphs import SyntheticGraph, generate_power_law_graph, prune_graph
from benchmarks.timing import measure_time
from models.embeddings.alias_table import AliasTable, build_alias_table
from models.embeddings.parallel import process_blocks
from models.embeddings.walks import generate_walks

ITEM_COUNT, EDGE_COUNT, STEP_COUNT = 30_000_000, 200_000_000, 10


def measure_stages(graph: SyntheticGraph) -> list[report.Row]:
    rows = []

    def time_stage(stage, function, *arguments):
        with measure_time() as times:
            result = function(*arguments)
        rows.append({"step": stage, **times, "peak GB so far": get_peak_gigabytes()})
        return result

    pruned = time_stage("prune", prune_graph, graph)
    edges = time_stage("build alias tables", build_alias_table, pruned.offsets, pruned.neighbors, pruned.weights)
    del pruned
    check_walks(time_stage("walk", walk_from_every_item, edges), graph)
    total = {column: sum(row[column] for row in rows) for column in ("seconds", "CPU seconds")}
    return [*rows, rows[-1] | total | {"step": "all"}]


def walk_from_every_item(edges: AliasTable) -> np.ndarray:
    walks = np.empty((len(edges.offsets) - 1, STEP_COUNT + 1), np.int32)

    def fill_block(block: range) -> None:
        origins = np.arange(block.start, block.stop, dtype=np.int32)
        walks[block.start : block.stop] = generate_walks(edges, origins, STEP_COUNT, block.start * STEP_COUNT)

    process_blocks(fill_block, len(walks))
    return walks


def check_walks(walks: np.ndarray, graph: SyntheticGraph) -> None:
    for origin in np.random.default_rng(0).integers(len(walks), size=2000):
        assert walks[origin, 0] == origin
        for source, target in zip(walks[origin, :-1], walks[origin, 1:], strict=True):
            row = min(source, target)
            neighbors = graph.neighbors[graph.row_offsets[row] : graph.row_offsets[row + 1]]
            is_isolated = (walks[origin] == origin).all()
            assert max(source, target) in neighbors or is_isolated, f"no edge joins {source} and {target}"


def get_peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1, help="as a fraction of the paper's graph")
    size = parser.parse_args().size
    measure_stages(generate_power_law_graph(1000, 5000))  # compiles the kernels
    graph = generate_power_law_graph(round(ITEM_COUNT * size), round(EDGE_COUNT * size))
    shape = f"{len(graph.row_offsets) - 1:,} items and {len(graph.neighbors):,} edges"
    title = f"A {STEP_COUNT}-step walk from each of {shape}, threads: {numba.config.NUMBA_NUM_THREADS}"
    report.print_table(title, measure_stages(graph))


if __name__ == "__main__":
    main()
