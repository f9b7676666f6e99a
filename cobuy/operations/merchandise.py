"""The list of items that are not merchandise, for the CLI and the HTTP API."""

import polars as pl

from cobuy.runtime.shop import ShopContext


def read_non_merchandise(shop: ShopContext) -> pl.DataFrame:
    """Return the items that the rule recognizes or the shop excludes. `never_offer` is false if the shop overrules."""
    catalog, reason = shop.load_snapshot().merge_catalog().build_catalog(), pl.col("non_merchandise_reason")
    items = catalog.filter(reason.is_not_null() | pl.col("never_offer"))
    return items.select("item_id", "title", reason.fill_null("set by the shop").alias("reason"), "never_offer").sort(
        pl.col("reason") == "always free", "reason", "item_id"
    )
