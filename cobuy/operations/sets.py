"""The sets to sell, for the CLI and the HTTP API."""

import polars as pl

from cobuy.runtime.shop import ShopContext
from index.sets.listing import find_product_sets
from streams.common.errors import DataError
from streams.common.limits import MONEY_SCALE

DISCOUNT_SCALE = 1_000  # a discount is rounded down to a multiple of 1 / DISCOUNT_SCALE


def read_product_sets(shop: ShopContext) -> pl.DataFrame:
    """Return every set, with its cost. The result does not depend on a request, so one cache entry serves them all."""
    return find_product_sets(shop.load_snapshot())


def validate_margin(margin: float | None) -> None:
    if margin is not None and not 0 <= margin < 1:
        raise DataError(f"margin is {margin:g}; it must be at least 0 and less than 1, such as 0.3 for 30%")


def select_sets(sets: pl.DataFrame, size: int | None, cross_category: bool, margin: float | None) -> pl.DataFrame:
    """Filter a result of `read_product_sets`, convert `price` to major units, and replace `cost` by `max_discount`.

    `max_discount` is the greatest fraction off `price` that leaves `margin` of the discounted price as profit, or 0 if
    even the full price does not. It is null without `margin`, a price or a cost.
    """
    if size is not None:
        sets = sets.filter(pl.col("item_ids").list.len() == size)
    if cross_category:
        categories = pl.col("categories").list.drop_nulls()
        sets = sets.filter(categories.list.n_unique() == categories.list.len())
    discount = 1 - pl.col("cost") / (1 - pl.lit(margin, pl.Float64)) / pl.col("price")
    return sets.with_columns(
        pl.col("lift", "lift_lower_bound").round(2),
        (pl.col("price") / MONEY_SCALE).round(4),
        max_discount=((discount * DISCOUNT_SCALE).round(6).floor().clip(lower_bound=0) / DISCOUNT_SCALE).round(3),
    ).drop("score", "cost")
