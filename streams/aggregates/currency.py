"""Selects the shop's main currency. Prices in other currencies are treated as unknown, never converted."""

from collections import Counter

import polars as pl

MIN_CURRENCY_ORDERS = 10  # that name a currency, before it becomes that of a shop whose other orders name none
ORDER_COUNT = (pl.col("sign") * (pl.col("line") == 0)).cast(pl.Int64).sum().alias("order_count")
"""The net number of orders in signed lines. It omits an order whose first line is fully refunded."""


def count_currencies(lines: pl.DataFrame) -> Counter[str | None]:
    """Return the number of orders in each currency."""
    return Counter(dict(lines.group_by("currency").agg(ORDER_COUNT).iter_rows()))


def get_main_currency(order_counts: Counter[str | None]) -> str | None:
    """Return the currency that most orders name, or None while they are few and outnumbered by those that name none."""
    count, currency = max(((count, name) for name, count in order_counts.items() if name), default=(0, None))
    return currency if count >= max(1, min(MIN_CURRENCY_ORDERS, order_counts[None])) else None


def mask_unknown_prices(lines: pl.DataFrame, currency: str | None) -> pl.DataFrame:
    """Set `price` to null where it is zero, or where the line names a currency other than `currency`.

    The new column `masked_price` keeps a zero, and, if `currency` is None, a price in any named currency.
    """
    price = pl.col("price")
    is_known = (pl.col("currency").is_null() | pl.col("currency").eq_missing(currency)) & (price > 0)
    is_retained = ~is_known if currency is None else price == 0
    return lines.with_columns(price=pl.when(is_known).then(price), masked_price=pl.when(is_retained).then(price))
