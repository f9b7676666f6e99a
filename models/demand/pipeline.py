"""Builds a demand model: the target month's units for each region and category, with an 80% prediction interval."""

import polars as pl

from models.common.job import JobContext
from models.common.monthly import ForecastMonths, MonthlyArrays, find_forecast_months
from models.common.region_graph import lookup_coordinates
from models.common.spatial_layers import SpatialArchitecture
from models.demand.config import DemandConfig
from models.demand.forecast import forecast_demand
from models.demand.intervals import compute_count_interval, has_integer_units
from models.registry.artifact import Model
from streams.common.time import format_month
from streams.snapshot.snapshot import Snapshot

MAX_ARRAY_ELEMENTS = 60_000_000  # months × regions × categories; the smallest categories overflow this limit
OVERFLOW_MEAN_MONTHS = 6  # overflow categories are forecast by their mean over this many months


def train_model(snapshot: Snapshot, config: DemandConfig, context: JobContext) -> Model:
    """Return a model whose table "demand" has the columns month, region, category, units, low and high."""
    months = find_forecast_months(snapshot, context.target_month)
    sales, overflow = load_sales(snapshot, months)
    coordinates = lookup_coordinates(sales.row_labels, snapshot.regions)
    forecast = forecast_demand(sales, coordinates, config, context, SpatialArchitecture())
    table = sales.build_forecast_table(units=forecast.units, low=forecast.low, high=forecast.high)
    table, notes = table.cast({pl.Float32: pl.Float64}), list(forecast.notes)
    if gaps := months.gap_names:
        gap_text = ", ".join(gaps) if len(gaps) <= 4 else f"{len(gaps)} months between {gaps[0]} and {gaps[-1]}"
        notes.append(f"There are no orders in {gap_text}. That is read as missing data, not as no demand.")
    if len(overflow):
        table = pl.concat([table, _forecast_overflow(overflow, months)]).sort("region", "category")
        notes.append(
            f"With this many regions the network takes the {len(sales.column_labels):,} largest categories; the "
            f"other {overflow['category'].n_unique():,} get their mean of the last {OVERFLOW_MEAN_MONTHS} months."
        )
    return Model(
        tables={"demand": table.with_columns(pl.col("units", "low", "high").round(4))},
        notes=notes,
        backtest=forecast.backtest,
        metadata={
            "month": format_month(months.target),
            "method": forecast.method,
            "whole_months": len(months.complete),
        },
    )


def load_sales(snapshot: Snapshot, months: ForecastMonths) -> tuple[MonthlyArrays, pl.DataFrame]:
    """Return the largest categories' totals as [month, region, category] arrays, and the overflow as table rows."""
    totals = snapshot.read_totals("region_category").filter(pl.col("month").is_in(months.complete))
    category_capacity = max(MAX_ARRAY_ELEMENTS // (months.axis_length * totals["region"].n_unique()), 1)
    ranked = totals.group_by("category").agg(pl.col("orders").sum()).sort("orders", "category", descending=True)
    is_retained = pl.col("category").is_in(ranked["category"].head(category_capacity).implode())
    sales = MonthlyArrays.from_totals(totals.filter(is_retained), "region", "category", months)
    return sales, totals.filter(~is_retained)


def _forecast_overflow(totals: pl.DataFrame, months: ForecastMonths) -> pl.DataFrame:
    recent_months = months.complete[-OVERFLOW_MEAN_MONTHS:]
    recent = totals.filter(pl.col("month").is_in(recent_months), pl.col("units") > 0)
    cells = recent.group_by("region", "category").agg(pl.col("units", "orders").sum())
    units = cells["units"].to_numpy() / len(recent_months)
    order_size = (cells["units"] / cells["orders"].clip(1)).to_numpy()
    low, high = compute_count_interval(units, order_size, has_integer_units(recent["units"].to_numpy()))
    month = pl.lit(format_month(months.target)).alias("month")
    return cells.select(month, "region", "category", units=units, low=low, high=high)
