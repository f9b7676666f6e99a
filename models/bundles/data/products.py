"""Products: groups of items, their variants, that share a `product_id`. An item without one is its own product.

To pool evidence, one variant's index stands for the whole product. That index is the product's pooled item.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streams.common.encoding import dictionary_encode


def find_first_variants(product_ids: pl.Series) -> NDArray[np.int32]:
    """Return, for each row, the first row with its product id. A row whose id is null gets itself."""
    first_variants = np.arange(len(product_ids), dtype=np.int32)
    rows = np.flatnonzero(product_ids.is_not_null().to_numpy())
    codes = dictionary_encode(product_ids.drop_nulls()).codes
    first_variants[rows] = rows[np.unique(codes, return_index=True)[1]][codes]
    return first_variants


def has_products(pooled_items: NDArray[np.int32]) -> bool:
    """Return whether `pooled_items`, [item], maps any item to another."""
    return bool((pooled_items != np.arange(len(pooled_items))).any())


def select_best_rows(
    row_items: NDArray[np.int32], priorities: NDArray[np.number], item_count: int
) -> NDArray[np.int32]:
    """Return [item] the row of the highest priority among those with that item, or -1. `row_items` may contain -1."""
    best_rows, rows = np.full(item_count + 1, -1, np.int32), np.argsort(priorities, kind="stable")
    best_rows[row_items[rows]] = rows
    return best_rows[:-1]
