"""PyTorch Geometric's Node2Vec, trained to the same precision as cobuy. Its walks need pyg-lib."""

from itertools import chain, islice, repeat

import numpy as np
import torch

from benchmarks.gpu.cluster_recovery import DIMENSIONS, TARGET_PRECISION, compute_precision
from benchmarks.gpu.synchronization import time_call
from benchmarks.report import Row
from models.embeddings.pruning import PrunedGraph

NAME = "PyTorch Geometric Node2Vec"
EVALUATIONS_PER_EPOCH = 10  # they are not timed
TIMEOUT_SECONDS = 180


def measure_node2vec(graph: PrunedGraph, device: str) -> Row:
    """Use the settings of the library's own example, with cobuy's dimensions and a batch that fills a GPU."""
    item_count = len(graph.popularity)
    edges = torch.from_numpy(np.stack([np.repeat(np.arange(item_count), np.diff(graph.offsets)), graph.neighbors]))
    torch.manual_seed(0)
    try:
        from torch_geometric.nn import Node2Vec

        model = Node2Vec(edges, DIMENSIONS, walk_length=20, context_size=10, walks_per_node=10, sparse=True)
    except (ImportError, AttributeError) as error:  # not installed, or built for another torch
        return {"method": NAME, "note": f"did not run: {error}"}
    optimizer = torch.optim.SparseAdam(list(model.to(device).parameters()), lr=0.01)
    loader = model.loader(batch_size=max(item_count // 500, 128), shuffle=True, num_workers=0 if device == "cpu" else 4)
    batches = chain.from_iterable(repeat(loader))

    def train_interval() -> None:
        for positive, negative in islice(batches, max(len(loader) // EVALUATIONS_PER_EPOCH, 1)):
            optimizer.zero_grad()
            model.loss(positive.to(device), negative.to(device)).backward()
            optimizer.step()

    seconds = precision = 0.0
    while precision < TARGET_PRECISION and seconds < TIMEOUT_SECONDS:
        seconds += time_call(train_interval, device)
        normalized = torch.nn.functional.normalize(model().detach())
        precision = compute_precision(normalized, normalized)
    row = {"method": NAME, "seconds": seconds, "precision": precision}
    return row if precision >= TARGET_PRECISION else row | {"note": "timed out, so a lower bound"}
