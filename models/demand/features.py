"""The inputs of the demand network: simple estimates of each factor of a cell's demand, and context features.

A cell's units are the shop's total × the region's share × the category's share × the cell's affinity, which is the
ratio of its units to those expected if region and category were independent. A shop has only a few dozen monthly
totals, too few to train a network, so the total is forecast separately. The network weights several estimates of
each other factor.

An origin is the index of the month to predict among the complete months; `len(history)` is the target month.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.common.monthly import FloatArray, MonthlyArrays
from models.demand.seasons import SeasonalModel, count_weekdays

HALF_LIVES = np.array([0.4, 1.5, 4.0, 12.0])  # months
LAST, SHORT, MEDIUM, LONG = range(4)  # indices into HALF_LIVES
MAX_ORDER_SIZE_RATIO = 10  # a category is rescaled if its units per order exceed this multiple of the median category's
# An outlier order exceeds both OUTLIER_ORDER_RATIO times the usual order and OUTLIER_MONTH_SHARE of a median month.
OUTLIER_ORDER_RATIO, OUTLIER_MONTH_SHARE = 20, 0.05
PRIOR_TOTAL_ERROR = 0.1  # one pseudo-observation of the relative error of the total's forecast
SIMILAR_MONTH_BANDWIDTH = 0.15  # a month's weight halves when the category's log share differs by this much
EPSILON = 1e-9


class DemandInputs(NamedTuple):
    """The product of one estimate of each factor is a cell's share of the shop's total."""

    features: NDArray[np.float32]  # [region, category, feature]
    estimates: NDArray[np.float32]  # [region, category, factor, estimate]; 0 for a region or category without sales


class MarginalSales:
    """The sales of each region, or of each category. `units` and `orders` are [month, series]."""

    def __init__(self, months: NDArray[np.int64], units: FloatArray, orders: FloatArray) -> None:
        self.units, self.orders, self.totals = units, orders, units.sum(1) + EPSILON
        self.shares = units / self.totals[:, None]
        self._months = months
        offset = 0.2 + 1 / (orders.mean(0) + 1)  # bounds the logarithm of a small series' empty months
        log_shares = np.log(self.shares / (self.shares.mean(0) + EPSILON) + offset)
        self._seasonal_model = SeasonalModel(months, log_shares, _estimate_noise(self.totals))
        self._effect_scale = np.minimum(1 + offset, 1.5)  # compensates for the damping that `offset` causes

    def estimate_shares(self, origin: int, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return estimates of each series' share at `origin`, [series, estimate], and features, [series, feature].

        `weights` is [half-life, month], over the months before `origin`.
        """
        effects = np.clip(self._seasonal_model.compute_effects(origin)[: origin + 1] * self._effect_scale, -3, 3)
        units, orders, totals = self.units[:origin], self.orders[:origin], self.totals[:origin]
        exposure = totals[:, None] * np.exp(effects[:-1] - effects[-1])  # each month's total, seasonally adjusted
        weighted_exposure = weights @ exposure
        shares, order_rates = weights @ units / weighted_exposure, weights @ orders / weighted_exposure
        from_orders = order_rates[SHORT] * shares[LONG] / (order_rates[LONG] + EPSILON)  # robust to one bulk order
        unadjusted = weights[SHORT] @ units / (weights[SHORT] @ totals)
        same_month = _compute_same_month_weights(self._months[origin] - self._months[:origin])
        year_ago = same_month @ units / (same_month @ totals) if same_month.any() else shares[SHORT]
        reference = shares[MEDIUM] + EPSILON
        volatility = weights[MEDIUM] @ abs(units - reference * exposure) / (weighted_exposure[MEDIUM] * reference)
        features = [
            *_compute_log_ratio(np.array([*shares[[LAST, SHORT, LONG]], from_orders, year_ago]), reference),
            2 * _compute_log_ratio(shares[SHORT], unadjusted + EPSILON),
            np.log(volatility + 0.05) + 1,
            np.log1p(weights[MEDIUM] @ orders) / 3 - 1,
        ]
        return np.array([*shares, from_orders, year_ago, unadjusted]).T, np.stack(features, -1)


class DemandHistory:
    """A shop's complete months, with outlier orders capped and bulk categories rescaled.

    Attributes:
        months: [month + 1]: the complete months, then the target month.
        units: [category, month, region], divided by `unit_scales`.
        orders: [category, month, region].
        unit_scales: [category]: at least 1; keeps a category such as fuel, sold by the milliliter, from dominating.
        totals: [month]: the sum of `units`.
    """

    def __init__(self, sales: MonthlyArrays) -> None:
        complete = np.flatnonzero(sales.months.is_complete)
        self.months = np.array([*sales.months.complete, sales.months.target])
        self.units = units = sales.units.transpose(2, 0, 1).take(complete, 1)
        self.orders = orders = sales.orders.transpose(2, 0, 1).take(complete, 1)
        _cap_outlier_orders(units, orders)
        order_sizes = units.sum((1, 2)) / np.maximum(orders.sum((1, 2)), 1)
        median_order_size = np.median(order_sizes[order_sizes > 0]) if order_sizes.any() else 1.0
        self.unit_scales = np.maximum(order_sizes / (MAX_ORDER_SIZE_RATIO * median_order_size), 1)
        units /= self.unit_scales[:, None, None]
        self.regions = MarginalSales(self.months, units.sum(0, dtype=float), orders.sum(0, dtype=float))
        self.categories = MarginalSales(self.months, units.sum(2, dtype=float).T, orders.sum(2, dtype=float).T)
        self.totals = self.regions.totals

    def __len__(self) -> int:
        return len(self.totals)

    def forecast_total(self) -> tuple[float, float]:
        """Return the shop's total in the target month, and the mean relative error of the last six such forecasts."""
        totals = np.maximum(self.totals, 0.02 * np.median(self.totals))
        day_counts = count_weekdays(self.months).sum(1)
        log_rates = np.log(totals / day_counts[:-1])

        def forecast_log_rate(origin: int) -> float:
            model = SeasonalModel(self.months[: origin + 1], log_rates[:origin, None], _estimate_noise(totals[:origin]))
            return float(model.predict()[0])

        errors = [abs(forecast_log_rate(origin) - log_rates[origin]) for origin in range(2, len(self))[-6:]]
        total = np.exp(forecast_log_rate(len(self))) * day_counts[-1]
        return float(total), min(float(np.mean([*errors, PRIOR_TOTAL_ERROR])), 1.0)

    def compute_inputs(self, origin: int, categories: NDArray[np.int64]) -> DemandInputs:
        """Compute the network's inputs for `categories` in the month at `origin`."""
        weights = 0.5 ** (np.arange(origin)[::-1] / HALF_LIVES[:, None])  # [half-life, month]
        region_shares, region_features = self.regions.estimate_shares(origin, weights)
        category_shares, category_features = (
            array[categories] for array in self.categories.estimate_shares(origin, weights)
        )
        affinities, cell_features = self._estimate_affinities(origin, categories, weights, category_shares[:, SHORT])

        def broadcast_to_cells(*arrays: FloatArray) -> list[FloatArray]:
            return [np.broadcast_to(array, (*affinities.shape[:2], array.shape[-1])) for array in arrays]

        features = broadcast_to_cells(region_features[:, None], category_features, cell_features)
        estimates = broadcast_to_cells(region_shares[:, None], category_shares, affinities)
        return DemandInputs(np.concatenate(features, -1, dtype=np.float32), np.stack(estimates, -2, dtype=np.float32))

    def _estimate_affinities(
        self, origin: int, categories: NDArray[np.int64], weights: FloatArray, category_shares: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return estimates of each cell's affinity, [region, category, estimate], and its features likewise.

        `category_shares` is the predicted share of each of `categories` in the month at `origin`.
        """
        units, orders = self.units[categories, :origin], self.orders[categories, :origin]
        lags = self.months[origin] - self.months[:origin]
        adjacent_month_weights = np.isin(lags % 12, (1, 11)) * (lags > 1) * 0.7 ** (lags / 12 - 1)
        year_ago_weights = (_compute_same_month_weights(lags), adjacent_month_weights, 0.5 ** (abs(lags - 12) / 4))
        windows = np.array([*weights, *year_ago_weights])  # [window, month]

        category_units = self.categories.units[:origin, categories]
        category_orders = self.categories.orders[:origin, categories]
        observed, observed_orders = _sum_over_months(units, windows), _sum_over_months(orders, weights)
        expected = _sum_under_independence(self.regions.units[:origin], category_units, windows)
        expected_orders = _sum_under_independence(self.regions.orders[:origin], category_orders, weights)
        weight_sums = weights.sum(1)[:, None, None]
        prior = 0.1 * expected[LONG] / weight_sums[LONG] + EPSILON  # shrinks each window toward the long-term affinity
        long_term = (observed[LONG] + prior) / (expected[LONG] + prior)
        affinities = (observed + prior * long_term) / (expected + prior)
        from_orders = (observed_orders[LONG] + 1) / (expected_orders[LONG] + 1)
        same_month, adjacent_months, last_year = affinities[-3:]

        # Promotions and seasons affect regions unevenly, so also weight months by the similarity of the category share.
        share_ratios = (self.categories.shares[:origin, categories] + EPSILON) / (category_shares + EPSILON)
        similarity = weights[LONG, :, None] / (1 + (np.log(share_ratios) / SIMILAR_MONTH_BANDWIDTH) ** 2)
        observed_similar = (similarity.T[:, None].astype(np.float32) @ units)[:, 0].T
        expected_similar = self.regions.shares[:origin].T @ (similarity * category_units)
        similar_months = (observed_similar + prior * long_term) / (expected_similar + prior)

        estimates = np.array(
            [*affinities[SHORT : LONG + 1], same_month, similar_months, from_orders, np.ones_like(long_term)]
        )
        reference = 0.9 * long_term + 0.1
        active_share = _sum_over_months(np.sign(units), weights[SHORT:]) / weight_sums[SHORT:]
        squares = _sum_over_months(units**2, weights[LONG:])[0]
        rms_to_mean = np.sqrt(squares * weight_sums[LONG]) / (observed[LONG] + EPSILON)
        relative_size = observed[LONG] * len(self.units) * len(reference) / (weights[LONG] @ self.totals[:origin])
        features = [
            _compute_log_ratio(affinities[LAST], reference),
            *_compute_log_ratio(estimates, reference),
            _compute_log_ratio(same_month, last_year),
            _compute_log_ratio(adjacent_months, last_year),
            *(2 * active_share - 1),
            *(np.log1p(observed_orders[[SHORT, LONG]]) / 2),
            np.log(expected_orders[LONG] + 0.01) / 3,
            np.log(relative_size + 0.01) / 3,
            np.log(np.maximum(rms_to_mean - 1, 0) + 0.02) / 2 + 0.5,
        ]
        return np.moveaxis(estimates, 0, -1), np.stack(features, -1)


def _cap_outlier_orders(units: FloatArray, orders: FloatArray) -> None:
    """Cap `units`, [category, month, region], in place where one outlier order would inflate every forecast.

    A large total from many ordinary orders is not capped, nor is an order that is small relative to the shop's total.
    """
    is_large = units > OUTLIER_MONTH_SHARE * np.median(units.sum((0, 2)))
    category, _, region = np.nonzero(is_large)
    large_units, large_orders = units[is_large], orders[is_large]
    order_size = np.maximum(  # of the other orders, in the same cell or in the same category
        (units.sum(1)[category, region] - large_units) / np.maximum(orders.sum(1)[category, region] - large_orders, 1),
        (units.sum((1, 2))[category] - large_units) / np.maximum(orders.sum((1, 2))[category] - large_orders, 1),
    )
    is_outlier = (order_size > 0) & (large_units > order_size * (OUTLIER_ORDER_RATIO + 3 * large_orders))
    units[is_large] = np.where(is_outlier, order_size * (3 + large_orders), large_units)


def _compute_same_month_weights(lags: NDArray[np.int64]) -> FloatArray:
    """Weight the months whose lag is a multiple of twelve, decaying by year."""
    return np.asarray((lags % 12 == 0) * 0.7 ** (lags / 12 - 1))


def _sum_over_months(values: FloatArray, windows: FloatArray) -> FloatArray:
    """Sum `values`, [category, month, region], over `windows`, [window, month], to [window, region, category]."""
    return (windows.astype(np.float32) @ values).transpose(1, 2, 0).astype(np.float64)


def _sum_under_independence(region_sums: FloatArray, category_sums: FloatArray, windows: FloatArray) -> FloatArray:
    """Return what `_sum_over_months` would if every region bought the same mix of categories."""
    region_shares: FloatArray = region_sums / (region_sums.sum(1, keepdims=True) + EPSILON)
    return (windows[:, None] * region_shares.T) @ category_sums


def _estimate_noise(totals: FloatArray) -> FloatArray:
    """Return each month's relative noise variance, which is higher for a month with few sales."""
    return np.asarray(0.5 + 0.5 * np.minimum(np.median(totals) / totals, 20))


def _compute_log_ratio(values: FloatArray, reference: FloatArray) -> FloatArray:
    """Compute a clipped log ratio that is steep near 1, where the ratios of high-volume cells lie."""
    return np.asarray(np.arcsinh(4 * np.log(np.clip(values / reference, 0.05, 20))) / 1.5)
