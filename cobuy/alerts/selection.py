"""Turns candidates into alerts: each merchant gets the most probable few that concern their own items."""

from collections.abc import Sequence
from typing import Any

import msgspec
import polars as pl

from cobuy.alerts.alert import Alert, compute_alert_id
from streams.aggregates.lines import UNKNOWN
from streams.snapshot.snapshot import Snapshot

MAX_ITEMS, MAX_REGIONS = 5, 3  # named in an alert
RANKING_MONTHS = 3  # over which items are ranked

_LIMIT_KEYS = ["kind", "month", "merchant"]
_RAISED_SCHEMA = pl.Schema(
    dict.fromkeys([*_LIMIT_KEYS, "community", "tag"], pl.String) | {"item_ids": pl.List(pl.String)}
)


def select_alerts(
    candidates: pl.DataFrame,
    snapshot: Snapshot,
    demand: pl.DataFrame | None,
    raised: Sequence[Alert],
    max_per_merchant: int,
) -> list[Alert]:
    """Return new alerts, most probable first. Those in `raised` are not repeated, and count toward `max_per_merchant`.

    Tags with the same community and items, such as the words of one title, produce one alert.
    """
    rows = [
        (alert.kind, alert.month, alert.merchant, alert.community, alert.tag, [item.item_id for item in alert.items])
        for alert in raised
    ]
    raised_rows = pl.DataFrame(rows, _RAISED_SCHEMA, orient="row")
    new_rows = candidates.join(_find_tagged_items(snapshot, candidates["tag"]), on="tag", maintain_order="left_right")
    combined = pl.concat([raised_rows, new_rows], how="diagonal")
    for column in ("tag", "item_ids"):
        combined = combined.unique([*_LIMIT_KEYS, "community", column], keep="first", maintain_order=True)
    selected = combined.filter(
        pl.int_range(pl.len()).over(_LIMIT_KEYS) < max_per_merchant, pl.col("headline").is_not_null()
    )
    if demand is not None:
        selected = _add_regions(selected, demand)
    return [_build_alert(row) for row in selected.iter_rows(named=True)]


def _find_tagged_items(snapshot: Snapshot, tags: pl.Series) -> pl.DataFrame:
    """Return, for each of `tags` and each merchant, the best-selling items and the category of the first."""
    sales = snapshot.read_item_totals(pl.col("month") > (snapshot.month or 0) - RANKING_MONTHS)
    items = snapshot.catalog.rename({"tags": "tag"}).explode("tag").filter(pl.col("tag").is_in(tags.implode()))
    items = items.join(sales, on="item_id", how="left")
    items = items.sort("units", "item_id", descending=[True, False], nulls_last=True)
    return items.group_by("tag", "merchant", maintain_order=True).agg(
        pl.col("category").first(),
        item_ids=pl.col("item_id").head(MAX_ITEMS),
        items=pl.struct("item_id", "title").head(MAX_ITEMS),
    )


def _add_regions(selected: pl.DataFrame, demand: pl.DataFrame) -> pl.DataFrame:
    """Add the regions with the highest demand. A category named like the tag replaces that of the first item."""
    demand = demand.filter(pl.col("region") != UNKNOWN, pl.col("units") > 0)
    largest = demand.sort("units", descending=True, maintain_order=True).group_by("month", "category")
    regions = largest.agg(regions=pl.struct("region", pl.col("units").round(1)).head(MAX_REGIONS))
    categories_by_name = {category.casefold(): category for category in regions["category"].sort()}
    matching_categories = pl.Series(
        [categories_by_name.get(tag.casefold()) for tag in selected["tag"]], dtype=pl.String
    )
    selected = selected.with_columns(category=pl.coalesce(matching_categories, "category"))
    return selected.join(regions, on=["month", "category"], how="left", maintain_order="left")


def _build_alert(row: dict[str, Any]) -> Alert:
    alert_id = compute_alert_id(row["kind"], row["month"], row["community"], row["tag"], row["merchant"])
    fields = {"id": alert_id, "probability": round(row["probability"], 4), "regions": row.get("regions") or []}
    return msgspec.convert(row | fields, Alert)
