"""Walks and skip-gram by a peer: `python -m benchmarks.peers.embed PEER DIRECTORY WALKS_PER_ITEM THREADS`.

Reads DIRECTORY/graph.npz, writes DIRECTORY/vectors.npz and prints the times. Loading the graph, preparing it for
walks and compiling are not timed. The settings are the best of a small search on this task.
"""

import json
import sys
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.timing import measure_time

DIMENSIONS = 64
PECANPY_STEPS = 10
GENSIM_OPTIONS = {"window": 2, "negative": 2, "ns_exponent": 0.5, "alpha": 0.3}
GRAPE_OPTIONS = {"walk_length": 16, "window_size": 2, "number_of_negative_samples": 1, "learning_rate": 0.08}


def train_pecanpy(graph, directory, walks_per_item, thread_count):
    """PreCompFirstOrder is the mode that PecanPy recommends for weighted walks with p = q = 1."""
    from gensim.models import Word2Vec
    from pecanpy.pecanpy import PreCompFirstOrder

    names, path = [str(item) for item in range(len(graph["offsets"]) - 1)], directory / "pecanpy.npz"
    np.savez(path, IDs=names, indptr=graph["offsets"], indices=graph["neighbors"], data=graph["weights"])
    walker = PreCompFirstOrder(p=1, q=1, workers=thread_count)
    walker.read_npz(path, weighted=True)
    walker.set_node_ids(names)  # plain strings, which gensim hashes faster than numpy's
    walker.get_move_forward, walker.get_has_nbrs = cache(walker.get_move_forward), cache(walker.get_has_nbrs)
    walker.simulate_walks(1, 1)  # compiles; without the caches above, so would every later call
    with measure_time() as times:
        sentences = walker.simulate_walks(walks_per_item, PECANPY_STEPS)
        model = Word2Vec(
            sentences, vector_size=DIMENSIONS, sg=1, min_count=0, epochs=1, workers=thread_count, **GENSIM_OPTIONS
        )
    order = [model.wv.key_to_index[name] for name in names]
    return times, model.wv.vectors[order], model.syn1neg[order]


def train_grape(graph, directory, walks_per_item, thread_count):
    """First-order walks, on a graph with GRAPE's options that trade memory for speed enabled.

    Its input · output scores are poor on this task, so it is scored by what suits it best: the cosine of its inputs.
    """
    from ensmallen import Graph, models

    item_count = len(graph["offsets"]) - 1
    sources = np.repeat(np.arange(item_count), np.diff(graph["offsets"]))
    edges = np.column_stack([sources, graph["neighbors"], graph["weights"]])
    np.savetxt(directory / "grape.tsv", edges, fmt=["%d", "%d", "%g"], delimiter="\t")
    loaded = Graph.from_csv(
        edge_path=str(directory / "grape.tsv"),
        edge_list_separator="\t",
        edge_list_header=False,
        sources_column_number=0,
        destinations_column_number=1,
        weights_column_number=2,
        edge_list_numeric_node_ids=True,
        number_of_nodes=item_count,
        directed=True,
    )
    loaded.enable()
    model = models.SkipGram(
        embedding_size=DIMENSIONS, iterations=walks_per_item, epochs=1, verbose=False, **GRAPE_OPTIONS
    )
    with measure_time() as times:
        inputs, _ = model.fit_transform(loaded)
    normalized = inputs / np.linalg.norm(inputs, axis=1, keepdims=True)
    return times, 8 * normalized, normalized  # 8 is the inverse temperature of the softmax over cosines


def main():
    train = {"pecanpy": train_pecanpy, "grape": train_grape}[sys.argv[1]]
    directory, walks_per_item, thread_count = Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
    times, inputs, outputs = train(dict(np.load(directory / "graph.npz")), directory, walks_per_item, thread_count)
    np.savez(directory / "vectors.npz", inputs=inputs, outputs=outputs)
    print(json.dumps(times))


if __name__ == "__main__":
    main()
