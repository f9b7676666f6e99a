"""Resolves the product of an item whose lines have a `variant_title` but no `product_id`, as in Shopify's export.

Such a line's title is "NAME - VARIANT_TITLE". Items with the same NAME and merchant are siblings. If the lines of some
siblings have one `product_id`, as Shopify's webhooks do, it applies to all of them. Otherwise NAME is the product id.
"""

import polars as pl

VARIANT_SEPARATOR = " - "
RESOLVER_FIELDS = ("title", "merchant", "product_id", "variant_title")

_SUFFIX = VARIANT_SEPARATOR + pl.col("variant_title")
_NAME = pl.when(pl.col("title").str.ends_with(_SUFFIX)).then(pl.col("title").str.strip_suffix(_SUFFIX))
_SIBLING_KEY = ("name", "merchant")
_PRODUCT_ID = (
    pl.when((pl.len().over(_SIBLING_KEY) > 1) & (pl.col("variant_title").n_unique().over(_SIBLING_KEY) == 1))
    .then(None)  # equal titles are no evidence of variants
    .when(pl.col("product_id").min().over(_SIBLING_KEY) == pl.col("product_id").max().over(_SIBLING_KEY))
    .then(pl.col("product_id").min().over(_SIBLING_KEY))
    .when(pl.col("merchant").is_not_null() & (pl.col("merchant").n_unique().over("name") > 1))
    .then(pl.format("{} ({})", "name", "merchant"))
    .otherwise("name")
)


class ProductResolver:
    """The results depend only on the current fields of the items, not on the sequence of updates."""

    def __init__(self) -> None:
        self._variants = pl.DataFrame(schema={"item": pl.Int32} | dict.fromkeys((*RESOLVER_FIELDS, "name"), pl.String))

    def update_items(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Store `rows`, which have `item` and RESOLVER_FIELDS.

        Return `item` and the resolved `product_id`, which may be null, for `rows` and for their old and new siblings.
        """
        # In "Acme - Belt" by the merchant Acme, the first part is a brand and not a product.
        rows = rows.with_columns(name=pl.when(_NAME.ne_missing(pl.col("merchant"))).then(_NAME))
        named_rows, is_replaced = rows.drop_nulls("name"), pl.col("item").is_in(rows["item"].implode())
        names = pl.concat([self._variants.filter(is_replaced)["name"], named_rows["name"]])
        self._variants = pl.concat([self._variants.filter(~is_replaced), named_rows], rechunk=True)
        resolved = self._variants.filter(pl.col("name").is_in(names.implode())).select("item", product_id=_PRODUCT_ID)
        return pl.concat([resolved, rows.filter(pl.col("name").is_null()).select("item")], how="diagonal")
