"""The inputs and labels of the trend network: features per tag, features per pair, and two graphs over the tags.

Sales enter relative to the top list's threshold or as a share of orders, so that one network fits communities of any
size. The order of the features is arbitrary, except that `PlainGRU` reads the first pair feature.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from models.common.monthly import MONTHS_PER_YEAR, FloatArray
from models.trends.filters import MonthFilters
from models.trends.sales import TagSales

MAX_STEP_COUNT = 37  # 36 training steps and the forecast; the filters also read earlier months
SEASON_YEAR_COUNT = 5
THRESHOLD_MULTIPLES = (1, 0, 0.5, 2, 4)  # one label each; the first is membership of the top list
SEASON_PRIOR_ORDERS = 3.0  # shrinks a rare tag's seasonal index toward zero


class TrendFeatures:
    """Dense arrays exist per tag and for requested pairs only; all else is linear in the number of nonzero totals.

    Attributes:
        is_active: [tag, step]: whether the tag was sold in the twelve months up to the step.
        tag_features: [tag, step, feature].
        bipartite_graph: [node, community], where a node is a tag at a step: the communities that bought it.
        hypergraph: [node, hyperedge]: the incidence matrix; the tags sold under a top list at a step form a hyperedge.
    """

    def __init__(self, sales: TagSales) -> None:
        self.sales = sales
        self.step_count = step_count = min(MAX_STEP_COUNT, sales.months.axis_length)
        self._filters = MonthFilters(sales.months.is_complete, step_count)
        self._tag_signals = {name: self._sum_by_tag(series) for name, series in sales.signals.items()}
        self._list_signals = {name: self._sum_by_top_list(series) for name, series in sales.signals.items()}
        self._tag_units = self._sum_by_tag(sales.units)
        self.is_active = self._tag_units @ self._filters.build_window_mean(MONTHS_PER_YEAR) > 0
        self.tag_features = self._compute_tag_features()

        pairs, steps = sales.units[:, -step_count:].tocoo().coords
        tags, communities, top_lists = sales.split_pairs(pairs.astype(np.int64))
        nodes, node_count, ones = tags * step_count + steps, self.is_active.size, np.ones(len(pairs), np.float32)
        self.bipartite_graph = csr_array((ones, (nodes, communities)), shape=(node_count, len(sales.communities)))
        hyperedges, hyperedge_count = top_lists * step_count + steps, len(sales.thresholds) * step_count
        self.hypergraph = csr_array((ones, (nodes, hyperedges)), shape=(node_count, hyperedge_count))

    def compute_pair_features(
        self, pairs: NDArray[np.int64], step_count: int
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Compute the inputs for `pairs` at the last `step_count` steps.

        Returns:
            The features, [pair, step, feature]; the sales level's deviation in each of the last twelve months,
            [pair, step, lag]; and the logit of a heuristic probability of being listed, [pair, step].
        """
        sales, filters = self.sales, MonthFilters(self.sales.months.is_complete, step_count)
        decayed_mean = filters.build_decayed_mean
        tags, _, top_lists = sales.split_pairs(pairs)
        signals = _SignalFeatures(
            {name: series[pairs].toarray() for name, series in sales.signals.items()},
            {name: sums[top_lists] for name, sums in self._list_signals.items()},
            filters,
        )
        units, listed = sales.units[pairs].toarray(), sales.listed[pairs].toarray()
        thresholds = sales.thresholds[top_lists] + 0.5
        level = _compute_level(units, thresholds)
        orders, list_orders = signals.values["orders"], signals.group_totals["orders"]
        tag_units, tag_orders, half_year = self._tag_units[tags], self._tag_signals["orders"][tags], decayed_mean(6)
        tag_order_size = (tag_units @ half_year + 0.01) / (tag_orders @ half_year + 0.01)
        order_size = (units @ half_year + 0.1 * tag_order_size) / (orders @ half_year + 0.1)
        category_orders = self._sum_by_category(self._list_signals["orders"])[tags]
        expected_orders = tag_orders * list_orders / np.maximum(category_orders, 1)
        features = _stack_features(
            *_compute_level_features(level, filters),
            *(listed @ decayed_mean(half_life) for half_life in (1.5, 4, 12, 36)),
            listed @ filters.build_lag_deviation(12),
            *(signals.compute_log_rate("orders", half_life, 0.05) for half_life in (0.1, 1, 3, 12, 36)),
            *(signals.compute_log_rate("sqrt_units", half_life) for half_life in (1, 3, 12)),
            *(signals.compute_log_rate(name, 0.1) for name in ("late_orders", "late_sqrt_units")),
            signals.compute_seasonal_index(12),
            *signals.compute_order_profile(),
            np.log((orders @ half_year + 0.2) / (expected_orders @ half_year + 0.2)),  # the community's lift
            np.sign(orders) @ decayed_mean(4),
            np.log(order_size / (thresholds @ decayed_mean(3))),
            np.log(thresholds @ decayed_mean(12)),
            np.log1p(list_orders @ decayed_mean(12)),
        )
        prior = ((listed + units**2 / (units**2 + thresholds**2)) / 2 @ decayed_mean(3)) * 0.9 + 0.03
        lags = _stack_features(*(level @ filters.build_lag_deviation(lag) for lag in range(1, MONTHS_PER_YEAR + 1)))
        return features, lags, np.log(prior / (1 - prior)).astype(np.float32)

    def compute_labels(self, pairs: NDArray[np.int64]) -> tuple[FloatArray, FloatArray]:
        """Compute the training labels of `pairs`.

        Returns:
            Whether the units in the month after each step exceeded each of `THRESHOLD_MULTIPLES` times the threshold,
            [pair, step, threshold]; and the loss weights, [pair, step], which are zero where there is no label.
        """
        tags, _, top_lists = self.sales.split_pairs(pairs)
        units, thresholds = self.sales.units[pairs].toarray(), self.sales.thresholds[top_lists]
        next_month = self._filters.build_label_filter()
        is_list_active = thresholds @ self._filters.build_window_mean(MONTHS_PER_YEAR) > 0
        has_label = (np.sign(thresholds) @ next_month) * self.is_active[tags] * is_list_active
        recency = 0.5 ** (np.arange(self.step_count)[::-1] / MONTHS_PER_YEAR)
        labels = _stack_features(*((units > multiple * thresholds) @ next_month for multiple in THRESHOLD_MULTIPLES))
        return labels, (has_label * recency).astype(np.float32)

    def _compute_tag_features(self) -> FloatArray:
        sales, filters, decayed_mean = self.sales, self._filters, self._filters.build_decayed_mean
        category_signals = {name: self._sum_by_category(sums) for name, sums in self._list_signals.items()}
        signals = _SignalFeatures(self._tag_signals, category_signals, filters)
        units, orders = self._tag_units, self._tag_signals["orders"]
        listed_share = self._sum_by_tag(sales.listed) / np.maximum(self._sum_by_category(np.sign(sales.thresholds)), 1)
        relative_age = np.cumsum(np.cumsum(orders, 1) > 0, 1) / np.arange(1, orders.shape[1] + 1)
        return _stack_features(
            *_compute_level_features(_compute_level(units, self._sum_by_category(sales.thresholds + 0.5)), filters),
            *(listed_share @ decayed_mean(half_life) for half_life in (1, 6, 36)),
            listed_share @ filters.build_lag_deviation(12),
            *(signals.compute_log_rate("orders", half_life, 0.3) for half_life in (0.1, 1, 3, 12, 36)),
            *(signals.compute_log_rate("sqrt_units", half_life) for half_life in (0.1, 1, 3)),
            *(signals.compute_log_rate(name, 0.1) for name in ("late_orders", "last_orders", "late_sqrt_units")),
            *(signals.compute_seasonal_index(lag) for lag in (11, 12, 13, 14)),
            *signals.compute_order_profile(),
            signals.compute_mean_per_order("launches", 1),
            signals.compute_mean_per_order("log_prices", 6),
            signals.compute_mean_per_order("log_prices", 0.3),
            np.log((units @ decayed_mean(12) + 0.02) / (orders @ decayed_mean(12) + 0.02)),
            np.sign(orders) @ decayed_mean(3),
            relative_age @ filters.build_lag(1),
        )

    def _sum_by_tag(self, series: csr_array) -> FloatArray:
        """Sum [pair, month] to [tag, month]."""
        entries = series.tocoo()
        tags, shape = entries.row // len(self.sales.communities), (len(self.sales.tags), series.shape[1])
        return np.asarray(csr_array((entries.data, (tags, entries.col)), shape=shape).toarray())

    def _sum_by_top_list(self, series: csr_array) -> FloatArray:
        """Sum [pair, month] to [top list, month]."""
        entries, shape = series.tocoo(), self.sales.thresholds.shape
        _, _, top_lists = self.sales.split_pairs(entries.row.astype(np.int64))
        return np.asarray(csr_array((entries.data, (top_lists, entries.col)), shape=shape).toarray())

    def _sum_by_category(self, values: FloatArray) -> FloatArray:
        """Sum [top list, month] over communities, and return the sums of each tag's category, [tag, month]."""
        sums: FloatArray = values.reshape(-1, len(self.sales.communities), values.shape[1]).sum(1)
        return sums[self.sales.tag_categories]


@dataclass(frozen=True)
class _SignalFeatures:
    """Derives [row, step] features from the signals of tags or pairs."""

    values: dict[str, FloatArray]  # [row, month] by signal name
    group_totals: dict[str, FloatArray]  # the same for the category or top list that each row belongs to
    filters: MonthFilters

    def compute_log_rate(self, name: str, half_life: float, offset: float = 0.1) -> FloatArray:
        """Compute the log of the row's recent share of its group times the group's current monthly total."""
        share, group_total = self._compute_share_and_total(name)
        return np.log(share @ self.filters.build_decayed_mean(half_life) * group_total + offset)

    def compute_seasonal_index(self, lag: int) -> FloatArray:
        """Compute the log ratio of the order share in the calendar month at `lag` to that in the year around it."""
        share, total = self._compute_share_and_total("orders")
        same_months, annual_means = self.filters.build_seasonal_sums(lag, SEASON_YEAR_COUNT)
        return np.log(
            (share @ same_months * total + SEASON_PRIOR_ORDERS) / (share @ annual_means * total + SEASON_PRIOR_ORDERS)
        )

    def compute_mean_per_order(self, name: str, half_life: float, prior: float = 0) -> FloatArray:
        mean = self.filters.build_decayed_mean(half_life)
        return (self.values[name] @ mean + 0.05 * prior) / (self.values["orders"] @ mean + 0.05)

    def compute_order_profile(self) -> list[FloatArray]:
        """Compute three features: how small, how repeated and how spread over regions the row's orders are."""
        names = ("small_orders", "repeats", "regions")
        return [np.log(self.compute_mean_per_order(name, 6, prior=1)) for name in names]

    def _compute_share_and_total(self, name: str) -> tuple[FloatArray, FloatArray]:
        totals = self.group_totals[name]
        return self.values[name] / np.maximum(totals, 1e-6), totals @ self.filters.build_decayed_mean(3)


def propagate_over_hypergraph(incidence: csr_array, node_features: FloatArray) -> FloatArray:
    """Compute D^-½ H B^-1 Hᵀ D^-½ X. This part of a hypergraph convolution has no weights, so it is precomputed."""
    scale = np.maximum(incidence.sum(1), 1)[:, None] ** -0.5
    hyperedge_means = incidence.T @ (node_features * scale) / np.maximum(incidence.sum(0), 1)[:, None]
    return np.asarray(incidence @ hyperedge_means * scale, np.float32)


def _compute_level(units: FloatArray, thresholds: FloatArray) -> FloatArray:
    """Compute the sales level: units relative to the threshold, on a log scale."""
    return np.asarray(np.log1p(2 * units / thresholds))


def _compute_level_features(level: FloatArray, filters: MonthFilters) -> list[FloatArray]:
    """Filter `level` by the last three months, the deviations one year earlier, and three decayed means."""
    matrices = [
        *map(filters.build_lag, (1, 2, 3)),
        *map(filters.build_lag_deviation, (11, 12)),
        *map(filters.build_decayed_mean, (1.5, 4, 12)),
    ]
    return [level @ matrix for matrix in matrices]


def _stack_features(*features: FloatArray) -> FloatArray:
    return np.stack(features, -1, dtype=np.float32)
