"""Encoded listings on the device, with the region features that the spatial layers read.

A graph is one [region, feature] slice of the region features: one category's, computed from one subset of listings.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.common.monthly import FloatArray
from models.listings.features import EncodedListings
from models.listings.network import ListingNetwork

BATCH_LISTINGS, BATCH_CELLS, BATCH_GRAPH_RANGE = 512, 4_096, (4, 32)


class ListingDataset:
    """Listing `i` reads the graph `region_features[:, graph_indices[i]]`."""

    def __init__(
        self, listings: EncodedListings, region_features: FloatArray, graph_indices: NDArray[np.int64], device: str
    ) -> None:
        self._graph_indices, self._device = graph_indices, device
        arrays = (region_features, graph_indices, listings.regions, listings.tokens, listings.numbers)
        self._region_features, self._graphs, *self._columns = (torch.tensor(array, device=device) for array in arrays)

    def draw_batches(self, rows: NDArray[np.int64], seed: int) -> Tensor:
        """Return `build_batches` of `rows` on the device."""
        batches = build_batches(rows, self._graph_indices, len(self._region_features), np.random.default_rng(seed))
        return torch.tensor(batches, device=self._device)

    def apply_network(self, network: ListingNetwork, batch: Tensor) -> Tensor:
        """Run `network` on the rows in `batch`, [graph, listing]. The result has the same shape."""
        region_features = self._region_features[:, self._graphs[batch[:, 0]]]
        outputs: Tensor = network(region_features, *(column[batch] for column in self._columns))
        return outputs

    @torch.no_grad()
    def compute_outputs(self, network: ListingNetwork, rows: NDArray[np.int64]) -> Tensor:
        """Return the output of `network` for each of `rows`, in order."""
        outputs = torch.zeros(len(self._graph_indices) + 1, device=self._device)  # index -1 receives the padding
        for batch in self.draw_batches(rows, seed=0):
            outputs[batch] = self.apply_network(network, batch)
        return outputs[torch.tensor(rows, device=self._device)]


def compute_region_features(
    listings: EncodedListings, targets: FloatArray, is_included: NDArray[np.bool_], shape: tuple[int, int]
) -> FloatArray:
    """Target-encode the listings selected by `is_included`, as [region, category, feature].

    The features are the category's mean target and, for the cell and for its region, the shrunken mean residual and
    the listing count. `shape` is the number of region codes and of category codes.
    """
    region_count, category_count = shape
    regions, categories, targets = listings.regions[is_included], listings.categories[is_included], targets[is_included]
    targets = (targets - targets.mean()) / (targets.std() + 1e-9)
    category_sizes = np.bincount(categories, minlength=category_count)
    category_means = np.bincount(categories, targets, category_count) / (category_sizes + 10)
    cells, cell_count = regions * category_count + categories, region_count * category_count
    residuals = np.bincount(cells, targets - category_means[categories], cell_count).reshape(shape)
    counts = np.bincount(cells, minlength=cell_count).reshape(shape)
    features = [category_means]
    for residual, count in ((residuals, counts), (residuals.sum(1, keepdims=True), counts.sum(1, keepdims=True))):
        features += [2 * residual / (count + 2), 4 * residual / (count + 30), np.log1p(count) / 3]
    return np.stack(np.broadcast_arrays(*features), -1, dtype=np.float32)


def build_batches(
    rows: NDArray[np.int64], graph_indices: NDArray[np.int64], region_count: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Shuffle `rows` into [batch, graph, listing], padded with -1, such that the last axis shares one graph.

    The spatial layers then run on a few graphs per step, whatever the number of categories.
    """
    graphs_per_batch = int(np.clip(BATCH_CELLS // region_count, *BATCH_GRAPH_RANGE))
    mean_graph_size = len(rows) / len(np.unique(graph_indices[rows]))
    group_size = int(np.clip(mean_graph_size / 2, 1, BATCH_LISTINGS // graphs_per_batch))
    rows = rng.permutation(rows)
    rows = rows[np.argsort(graph_indices[rows], kind="stable")]
    slots = (np.arange(len(rows)) - np.searchsorted(graph_indices[rows], graph_indices[rows])) % group_size
    groups = np.cumsum(slots == 0) - 1
    batch_count = groups[-1] // graphs_per_batch + 1
    padded = np.full((batch_count * graphs_per_batch, group_size), -1)
    padded[rng.permutation(len(padded))[groups], slots] = rows
    return padded.reshape(batch_count, graphs_per_batch, group_size)
