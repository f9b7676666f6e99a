"""The months that a forecast may learn from, and monthly totals as dense arrays.

A month is an integer, `year * 12 + month - 1`. It is complete if its totals cover the whole calendar month. A gap is
a month without orders after the first complete one: its sales are unknown, not zero.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streams.common.errors import InsufficientDataError
from streams.common.time import format_month
from streams.snapshot.snapshot import Snapshot

type FloatArray = NDArray[np.floating]

MONTHS_PER_YEAR = 12
MAX_HISTORY_MONTHS = 60  # counted back from the last complete month
# An early month is an outlier if it has at most this share of a typical month's orders. The higher share applies
# when the following month is empty.
OUTLIER_SHARE, ISOLATED_OUTLIER_SHARE = 0.01, 0.25
LATE_START_DAYS = 5  # the first month is partial if its first order is this much later than in the other months


@dataclass(frozen=True)
class ForecastMonths:
    """The `target` month to forecast, and the `complete` months before it in ascending order.

    The month axis of an array runs from `first` up to but excluding `target`, so index -12 is one year before `target`.
    """

    target: int
    complete: tuple[int, ...]

    @property
    def first(self) -> int:
        return self.complete[0]

    @property
    def latest(self) -> int:
        return self.complete[-1]

    @property
    def axis_length(self) -> int:
        return self.target - self.first

    @cached_property
    def is_complete(self) -> NDArray[np.bool_]:
        """A mask over the month axis, false in gaps."""
        return np.isin(np.arange(self.first, self.target), self.complete)

    @property
    def gap_names(self) -> list[str]:
        """The gaps as YYYY-MM."""
        return [format_month(month) for month in range(self.first, self.target) if month not in self.complete]

    def filter_months(self, months: Iterable[int]) -> Self:
        """Return a copy in which only the complete months that are also in `months` are complete."""
        return replace(self, complete=tuple(sorted(set(self.complete) & set(months))))


def find_forecast_months(snapshot: Snapshot, target_month: int | None = None) -> ForecastMonths:
    """Find the complete months before `target_month`, which defaults to the month of the snapshot's watermark.

    Excluded are months without orders, misdated orders from before the shop opened, and a partial first month.
    """
    if snapshot.month is None:
        raise InsufficientDataError("there are no orders yet; load some with `cobuy import`")
    target = snapshot.month if target_month is None else target_month
    counts = snapshot.read_totals("community").group_by("month").agg(pl.col("orders").sum())
    counts = counts.filter(pl.col("month") < target, pl.col("orders") > 0).sort("month")
    complete = _drop_early_outliers(counts["month"].to_numpy(), counts["orders"].to_numpy())
    if complete and _has_late_start(snapshot, complete[0]):
        complete = complete[1:]
    if not complete:
        raise InsufficientDataError(
            f"there is no complete month of orders before {format_month(target)}; "
            "import older orders, or wait for a month to end"
        )
    return ForecastMonths(target, tuple(month for month in complete if month > complete[-1] - MAX_HISTORY_MONTHS))


def get_local_time(time_zone: str) -> pl.Expr:
    """Return the column "time" as a datetime in `time_zone`."""
    return pl.col("time").cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(time_zone)


def _drop_early_outliers(months: NDArray[np.integer], order_counts: NDArray[np.integer]) -> list[int]:
    if not len(months):
        return []
    # Weighting the median by order count keeps outlier months from lowering it.
    typical_count = np.quantile(order_counts, 0.5, weights=order_counts, method="inverted_cdf")
    is_isolated = np.diff(months, append=months[-1]) > 1
    is_regular = order_counts > typical_count * np.where(is_isolated, ISOLATED_OUTLIER_SHARE, OUTLIER_SHARE)
    return [int(month) for month in months[is_regular.argmax() :]]


def _has_late_start(snapshot: Snapshot, first_month: int) -> bool:
    """Compare with the other months, not with day 1: a feed of monthly sums may date every order on the 28th."""
    starts = snapshot.read_month_starts().filter(pl.col("month") >= first_month)
    days = starts.select(get_local_time(snapshot.config.time_zone).dt.day()).to_series().to_numpy()
    return bool(days[0] - (np.median(days[1:]) if len(days) > 1 else 1) >= LATE_START_DAYS)


@dataclass(frozen=True)
class MonthlyArrays:
    """Sales by month and two dimensions, such as region and category. The arrays are zero in gaps."""

    months: ForecastMonths
    row_labels: pl.Series  # sorted, and named after their dimension
    column_labels: pl.Series
    units: NDArray[np.float32]  # [month, row, column]; net of refunds and returns, clipped at zero
    orders: NDArray[np.float32]  # [month, row, column]

    @classmethod
    def from_totals(cls, totals: pl.DataFrame, row_name: str, column_name: str, months: ForecastMonths) -> Self:
        """Pivot one of a snapshot's totals tables. The arrays are dense, so filter a table with many labels first."""
        totals = totals.filter(pl.col("month").is_in(months.complete))
        row_labels, column_labels = totals[row_name].unique().sort(), totals[column_name].unique().sort()
        indices = (
            totals["month"].to_numpy() - months.first,
            totals[row_name].rank("dense").to_numpy() - 1,
            totals[column_name].rank("dense").to_numpy() - 1,
        )
        units, orders = np.zeros((2, months.axis_length, len(row_labels), len(column_labels)), np.float32)
        units[indices] = totals["units"].clip(lower_bound=0).to_numpy()
        orders[indices] = totals["orders"].to_numpy()
        return cls(months, row_labels, column_labels, units, orders)

    def build_forecast_table(self, **columns: NDArray[np.generic]) -> pl.DataFrame:
        """Flatten [row, column] arrays into a table with one row per cell, labeled with the target month."""
        cells = self.row_labels.to_frame().join(self.column_labels.to_frame(), how="cross", maintain_order="left_right")
        values = {name: array.ravel() for name, array in columns.items()}
        return cells.select(pl.lit(format_month(self.months.target)).alias("month"), pl.all(), **values)
