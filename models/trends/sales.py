"""Monthly sales of tags in communities, and their top lists, as sparse time series."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from models.common.monthly import MONTHS_PER_YEAR, ForecastMonths
from models.trends.totals import SIGNALS
from streams.common.errors import InsufficientDataError
from streams.common.time import format_month

MIN_HISTORY_MONTHS = 3


@dataclass(frozen=True)
class TagSales:
    """Tag totals along the month axis of `months`.

    A pair's index is `tag * community_count + community`. A top list's is `category * community_count + community`.
    """

    months: ForecastMonths
    communities: pl.Series
    tags: pl.DataFrame  # columns category and tag
    tag_categories: NDArray[np.int64]  # [tag]
    units: csr_array  # [pair, month]
    listed: csr_array  # [pair, month]; 1 if the pair is on its top list
    thresholds: NDArray[np.float32]  # [top list, month]; the units to exceed, or 0 if nothing was sold
    signals: dict[str, csr_array]  # [pair, month] for each name in SIGNALS

    @classmethod
    def from_totals(cls, totals: pl.DataFrame, months: ForecastMonths) -> Self:
        """Pivot the output of `compute_tag_totals`, dropping all but the complete months before the target."""
        totals = totals.filter(pl.col("month").is_in(months.complete))
        months = months.filter_months(totals["month"].unique())
        _require_history(months)
        communities = totals["community"].unique().sort()
        tags = totals.select("category", "tag").unique().sort("category", "tag")
        totals = totals.join(tags.with_row_index("tag_index"), on=["category", "tag"], maintain_order="left")
        month, tag = totals["month"].to_numpy() - months.first, totals["tag_index"].to_numpy().astype(np.int64)
        community = totals["community"].rank("dense").to_numpy().astype(np.int64) - 1
        tag_categories = tags["category"].rank("dense").to_numpy().astype(np.int64) - 1
        community_count = len(communities)

        def pivot_column(name: str) -> csr_array:
            values, pairs = totals[name].cast(pl.Float32).to_numpy(), tag * community_count + community
            return csr_array((values, (pairs, month)), shape=(len(tags) * community_count, months.axis_length))

        thresholds = np.zeros(((tag_categories.max() + 1) * community_count, months.axis_length), np.float32)
        thresholds[tag_categories[tag] * community_count + community, month] = totals["threshold"].to_numpy()
        units, listed, signals = pivot_column("units"), pivot_column("listed"), {n: pivot_column(n) for n in SIGNALS}
        return cls(months, communities, tags, tag_categories, units, listed, thresholds, signals)

    @property
    def reference_month(self) -> int:
        """The month whose top list a trending tag must be absent from: the oldest complete one of the last twelve."""
        return next(month for month in self.months.complete if month >= self.months.target - MONTHS_PER_YEAR)

    def split_pairs(self, pairs: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """Return the tag, community and top list indices of `pairs`."""
        tags, communities = np.divmod(pairs, len(self.communities))
        return tags, communities, self.tag_categories[tags] * len(self.communities) + communities

    def list_current_pairs(self) -> NDArray[np.int64]:
        """Return every combination of a tag and a community that each had sales in the last twelve months."""
        tags, communities, _ = self.split_pairs(self.units[:, -MONTHS_PER_YEAR:].tocoo().row.astype(np.int64))
        return (np.unique(tags)[:, None] * len(self.communities) + np.unique(communities)).ravel()

    def get_month_values(self, series: csr_array, pairs: NDArray[np.int64], month: int) -> NDArray[np.float32]:
        """Return the values of `pairs` in `month` from `series`, [pair, month]."""
        return np.asarray(series[:, [month - self.months.first]].toarray()[pairs, 0])

    def is_eligible(self, pairs: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return whether each pair can trend, that is, was absent from its top list in `reference_month`."""
        return np.equal(self.get_month_values(self.listed, pairs, self.reference_month), 0)

    def get_labels(self, pairs: NDArray[np.int64]) -> pl.DataFrame:
        """Return the community, category and tag names of `pairs`."""
        tags, communities, _ = self.split_pairs(pairs)
        return self.tags[tags].insert_column(0, self.communities.gather(communities))


def _require_history(months: ForecastMonths) -> None:
    target_name = format_month(months.target)
    if len(months.complete) < MIN_HISTORY_MONTHS:
        raise InsufficientDataError(
            f"trends need {MIN_HISTORY_MONTHS} whole months of orders with tags, titles or categories, and there are "
            f"{len(months.complete)} before {target_name}; import older orders, or wait (surges start in a shop's "
            "second month)"
        )
    if months.latest < months.target - MONTHS_PER_YEAR:
        raise InsufficientDataError(
            f"no tag was sold in the {MONTHS_PER_YEAR} months before {target_name}; forecast an earlier month"
        )
