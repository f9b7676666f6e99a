"""Alert candidates: the likely trends of a release and the surges of the current month, in one table.

The columns are kind, month, community, tag, headline, probability, recent_units, last_year_units and compared_with.
"""

import polars as pl

from cobuy.config.alerts import AlertConfig
from models.trends.surges import REFERENCE_MONTH_COUNT, find_surges
from models.trends.totals import count_surge_totals
from streams.aggregates.lines import UNKNOWN
from streams.common.time import format_month
from streams.snapshot.snapshot import Snapshot

_COMMUNITY_LABEL = (
    pl.when(pl.col("community") == UNKNOWN)
    .then(pl.lit("customers of no known community"))
    .otherwise(pl.col("community"))
)
_METRIC_COLUMNS = ("probability", "recent_units", "last_year_units", "compared_with")


def find_candidates(snapshot: Snapshot, trends: pl.DataFrame | None, config: AlertConfig) -> pl.DataFrame:
    """Return trends, then surges, each most probable first. `snapshot` must have orders."""
    assert snapshot.month is not None
    surges = _select_surges(snapshot, snapshot.month, config)
    return surges if trends is None else pl.concat([_select_trends(trends, snapshot.month, config), surges])


def find_approximate_keys(
    snapshot: Snapshot, trends: pl.DataFrame | None, config: AlertConfig
) -> frozenset[tuple[str, ...]]:
    """Approximate the keys of `find_candidates` cheaply, from the stored totals, which include fees and bursts."""
    assert snapshot.month is not None
    tags, communities = snapshot.read_totals("community_tag"), snapshot.read_totals("community")
    surges = find_surges(tags, communities, snapshot.month, config.false_discovery_rate)
    keys = [("surge", format_month(snapshot.month), *pair) for pair in surges["community", "tag"].iter_rows()]
    if trends is not None:
        keys += _select_trends(trends, snapshot.month, config)["kind", "month", "community", "tag"].iter_rows()
    return frozenset(keys)


def _select_trends(trends: pl.DataFrame, month: int, config: AlertConfig) -> pl.DataFrame:
    """Select the likely trends of `month` and the next month; forecasts of earlier months are outdated."""
    is_current = pl.col("month").is_in([format_month(month), format_month(month + 1)])
    likely = trends.filter(is_current, pl.col("score") >= config.min_probability).rename({"score": "probability"})
    headline = pl.format(
        '"{}" is likely to trend among {} in {} ({})', "tag", _COMMUNITY_LABEL, "month", _format_percent("probability")
    )
    return _to_candidates(likely.unique(["community", "tag"], keep="first", maintain_order=True), "trend", headline)


def _select_surges(snapshot: Snapshot, month: int, config: AlertConfig) -> pl.DataFrame:
    months = snapshot.read_totals("community").filter(pl.col("month") <= month, pl.col("orders") > 0)["month"].unique()
    first_month, compared_with = min(months.top_k(REFERENCE_MONTH_COUNT + 1)), min(months.filter(months >= month - 12))
    tags, communities = count_surge_totals(snapshot, first_month, month)
    surges = find_surges(tags, communities, month, config.false_discovery_rate)
    if len(surges) and compared_with < first_month:
        tags, _ = count_surge_totals(snapshot, compared_with, compared_with)
    comparison_units = tags.filter(month=compared_with).select("community", "tag", last_year_units="units")
    surges = surges.join(comparison_units, on=["community", "tag"], how="left", maintain_order="left").with_columns(
        pl.col("last_year_units").fill_null(0),
        month=pl.lit(format_month(month)),
        compared_with=pl.lit(format_month(compared_with)),
        probability=1 - pl.col("q"),
        recent_units="units",
    )
    headline = pl.format(
        '"{}" is surging among {}: it is in {} of their orders in {}, up from {}',
        *("tag", _COMMUNITY_LABEL, _format_percent("share"), "month", _format_percent("usual_share")),
    )
    return _to_candidates(surges, "surge", headline)


def _to_candidates(table: pl.DataFrame, kind: str, headline: pl.Expr) -> pl.DataFrame:
    return table.select(
        pl.lit(kind).alias("kind"), "month", "community", "tag", headline.alias("headline"), *_METRIC_COLUMNS
    )


def _format_percent(column: str) -> pl.Expr:
    return (pl.col(column) * 100).round_sig_figs(2).cast(pl.String).str.strip_suffix(".0") + "%"
