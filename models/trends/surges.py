"""Detects surges: tags whose share of a community's orders in the current month is significantly above normal.

The test counts orders, not units, so a bulk order counts once. It is repeated as the month's orders arrive, which
would inflate the false positive rate of a p-value. It therefore uses an e-value (a likelihood ratio), which stays
valid under repeated testing, and bounds the false discovery rate by the e-BH procedure (Wang and Ramdas, 2022).
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

REFERENCE_MONTH_COUNT = 3
MIN_ORDER_COUNT = 5
# The alternative hypotheses: factors by which a surge multiplies a share. A rise below about 20% is never significant.
LIFTS = np.array([1.5, 2, 3, 5, 10, 30])


def find_surges(
    tag_totals: pl.DataFrame, community_totals: pl.DataFrame, month: int, false_discovery_rate: float
) -> pl.DataFrame:
    """Find the surges in `month`, from a snapshot's totals "community_tag" and "community".

    Returns:
        The columns community, tag, units, q, orders, share and usual_share, most significant row first. `q` is the
        lowest false discovery rate at which the row is a surge.
    """
    earlier = community_totals.filter(pl.col("month") < month, pl.col("orders") > 0)
    is_reference = pl.col("month").is_in(earlier["month"].unique().top_k(REFERENCE_MONTH_COUNT).implode())
    is_current, orders = pl.col("month") == month, pl.col("orders")
    order_sums = {"current": orders.filter(is_current).sum(), "reference": orders.filter(is_reference).sum()}
    current, reference = pl.col("current"), pl.col("reference")
    communities = community_totals.group_by("community").agg(**order_sums).filter(current > 0, reference > 0)
    pairs = (
        tag_totals.filter(is_current | is_reference, orders > 0)
        .group_by("community", "tag")
        .agg(pl.col("units").filter(is_current).sum(), **order_sums)
        .join(communities, on="community", suffix="_total")
    )

    # A shop-wide promotion raises the number and the size of orders, so a tag must outgrow both.
    order_growth = pl.col("current_total") / pl.col("reference_total")
    growth = pl.max_horizontal(order_growth, (current.sum() / reference.sum()).over("community"))
    pairs = pairs.with_columns(growth=growth).filter(pl.col("growth").is_finite())
    log_e_values = _compute_log_e_values(*(pairs[name].to_numpy() for name in ("current", "reference", "growth")))
    q = (pl.len() / pl.int_range(1, pl.len() + 1) * (-pl.col("log_e_value")).exp()).cum_min(reverse=True)
    return (
        pairs.with_columns(log_e_value=log_e_values)
        .sort("log_e_value", "community", "tag", descending=[True, False, False])
        .with_columns(q=q)
        .filter(pl.col("q") <= false_discovery_rate)
        .select(
            "community",
            "tag",
            "units",
            "q",
            orders=current,
            share=current / pl.col("current_total"),
            usual_share=reference / pl.col("reference_total"),
        )
    )


def _compute_log_e_values(
    current: NDArray[np.int64], reference: NDArray[np.int64], growth: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Compute the log of the binomial likelihood ratio of each pair's order counts, averaged over `LIFTS`.

    The odds that an order falls in the current month are `growth` under the null hypothesis, and `lift * growth`
    under an alternative.
    """
    lifts = LIFTS[:, None]
    log_ratios = current * np.log(lifts) - (current + reference) * (np.log1p(lifts * growth) - np.log1p(growth))
    return np.where(current >= MIN_ORDER_COUNT, np.logaddexp.reduce(log_ratios) - np.log(len(LIFTS)), -np.inf)
