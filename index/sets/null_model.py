"""How many orders products would share if the order lines were shuffled, and the lift over that.

A shuffle preserves each order's size and each product's order count. Without the sizes, a few large orders would give
every pair a lift above 1.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv

FIT_ITERATIONS = 100
ERROR_RATE = 0.05  # the probability that any one of the lower bounds for a set size is too high


class NullModel:
    """An order of size s contains product i with odds `x[i] * y[s]`, fitted to the sizes and the order counts.

    Products with equal order counts have equal odds, so they share a row of the tables.
    """

    def __init__(self, order_counts: NDArray[np.integer], order_sizes: NDArray[np.integer]) -> None:
        """`order_counts` is [product] and `order_sizes` is [order]. Their sums are equal and positive."""
        counts, self._rows, products_per_row = np.unique(order_counts, return_inverse=True, return_counts=True)
        orders_per_size = np.bincount(order_sizes)
        sizes = np.arange(len(orders_per_size))
        product_odds, size_odds = counts / len(order_sizes), sizes / order_sizes.mean()
        for _ in range(FIT_ITERATIONS):
            product_odds = counts / (size_odds / (1 + np.outer(product_odds, size_odds)) @ orders_per_size)
            size_odds = sizes / (products_per_row * product_odds @ (1 / (1 + np.outer(product_odds, size_odds))))
        self._probabilities = probabilities = 1 - 1 / (1 + np.outer(product_odds, size_odds))  # [row, size]

        # Products compete for an order's fixed number of lines. Hájek's approximation of their covariance is
        # -variance[a] * variance[b] / total_variance.
        variances = probabilities * (1 - probabilities)
        self._total_variances = np.maximum(products_per_row @ variances, 1e-9)  # [size]
        weights = orders_per_size * (sizes >= 2)
        covariances = -(variances * weights / self._total_variances) @ variances.T
        self._pair_counts = (probabilities * weights) @ probabilities.T + covariances  # [row, row]

    def predict_pair_counts(self, pairs: NDArray[np.integer]) -> NDArray[np.float64]:
        """Return the expected number of orders with both products of each of `pairs`, [pair, 2]."""
        counts: NDArray[np.float64] = self._pair_counts[self._rows[pairs[:, 0]], self._rows[pairs[:, 1]]]
        return counts

    def predict_triple_counts(
        self, pairs: NDArray[np.integer], size_histograms: NDArray[np.integer], products: NDArray[np.integer]
    ) -> NDArray[np.float64]:
        """Return how many of the actual orders of each of `pairs` are expected to contain its entry of `products`.

        `size_histograms`, [pair, size], counts those orders.
        """
        probabilities = self._probabilities[self._rows[products]]
        pair_absences = (1 - self._probabilities[self._rows[pairs]]).sum(axis=1)
        conditional = probabilities * (1 - (1 - probabilities) * pair_absences / self._total_variances)
        counts: NDArray[np.float64] = (conditional.clip(min=0) * size_histograms)[:, 3:].sum(axis=1)
        return counts


def compute_lower_bounds(order_counts: NDArray[np.integer], test_count: int) -> NDArray[np.float64]:
    """Return exact Poisson lower bounds on the means of `order_counts`, Bonferroni-corrected for `test_count` tests."""
    distinct_counts, rows = np.unique(order_counts, return_inverse=True)
    bounds: NDArray[np.float64] = np.nan_to_num(gammaincinv(distinct_counts, ERROR_RATE / max(test_count, 1)))[rows]
    return bounds
