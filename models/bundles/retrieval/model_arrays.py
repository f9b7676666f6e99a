"""A release's item links, embeddings and category lifts, reindexed to a catalog for the kernels.

A link is a weighted edge from an item to one of its strongest neighbors in the co-purchase graph.
If the release has entries for several variants of a product, all of them refer to the product as targets, and the
product as a source uses the entry with the most evidence.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.bundles.data.products import select_best_rows
from models.registry.artifact import Model
from streams.common.encoding import find_indices

LINK_WEIGHTS = ("forward", "backward", "walk")  # parts of feature names, which releases store
LINK_FORWARD, LINK_BACKWARD, LINK_WALK = range(len(LINK_WEIGHTS))
MODEL_ITEM_DTYPE = np.dtype([("first_link", np.int64), ("link_count", np.int32), ("vector_row", np.int32)])


class ModelArrays(NamedTuple):
    """Items and categories added after loading have indices past the end of `items` and `category_rows`."""

    items: NDArray[Any]  # [item] MODEL_ITEM_DTYPE; `vector_row` is -1 for an item with no embedding
    link_items: NDArray[np.int32]  # [link] the target, or -1 if it is not in the catalog
    link_weights: NDArray[np.float32]  # [link, LINK_WEIGHTS]
    vector_items: NDArray[np.int32]  # [vector row] the item, or -1
    inputs: NDArray[np.float32]  # [vector row, dimension]
    outputs: NDArray[np.float32]  # [vector row, dimension]
    category_rows: NDArray[np.int32]  # [category code] the row in `category_lifts`, or -1
    category_lifts: NDArray[np.float32]  # [row, row] log lift


class ItemMapping(NamedTuple):
    """Maps the item ids in a release to the pooled items of a catalog."""

    item_ids: pl.Series
    pooled_items: NDArray[np.int32]  # [item]

    def find_items(self, model: Model, table_name: str) -> NDArray[np.int32]:
        """Return the pooled item of each id in the table `table_name`, or -1 if it is not in the catalog."""
        items = find_indices(self.item_ids, get_id_column(model, table_name))
        items[items >= 0] = self.pooled_items[items[items >= 0]]
        return items


def load_model_arrays(model: Model, mapping: ItemMapping, category_names: Sequence[str | None]) -> ModelArrays:
    """Reindex `model` to `mapping` and `category_names`. An array that `model` lacks is loaded as empty."""

    def get_array(name: str, dtype: type, *default_shape: int) -> NDArray[Any]:
        # With other array flags, numba would compile every kernel again.
        return np.require(model.arrays.get(name, np.zeros(default_shape, dtype)), dtype, ["C", "W", "A"])

    items = np.zeros(len(mapping.item_ids), MODEL_ITEM_DTYPE)
    vector_items, outputs = mapping.find_items(model, "embedded_items"), get_array("outputs", np.float32, 0, 1)
    items["vector_row"] = select_best_rows(vector_items, outputs[:, -1], len(items))
    linked_items, link_starts = mapping.find_items(model, "linked_items"), get_array("link_starts", np.int64, 1)
    link_counts = np.diff(link_starts)
    link_rows = select_best_rows(linked_items, link_counts, len(items))
    items["first_link"], items["link_count"] = link_starts[link_rows], np.append(link_counts, 0)[link_rows]
    categories = pl.Series(category_names, dtype=pl.String)
    return ModelArrays(
        items=items,
        link_items=linked_items[get_array("link_items", np.int32, 0)],
        link_weights=get_array("link_weights", np.float32, 0, len(LINK_WEIGHTS)),
        vector_items=vector_items,
        inputs=get_array("inputs", np.float32, 0, 1),
        outputs=outputs,
        category_rows=find_indices(get_id_column(model, "linked_categories"), categories),
        category_lifts=get_array("category_lifts", np.float32, 0, 0),
    )


def get_id_column(model: Model, table_name: str) -> pl.Series:
    """Return the only column of the table `table_name`, or an empty column if `model` lacks the table."""
    return model.tables[table_name].to_series() if table_name in model.tables else pl.Series(dtype=pl.String)
