"""The `bundles.objective` setting: rank by probability, by expected revenue or by expected margin."""

import numpy as np
from numpy.typing import NDArray

from index.catalog.live_catalog import LiveCatalog
from index.pipeline.result import ScoredItems
from models.bundles.config import Objective

MIN_RELATIVE_VALUE = 1e-12  # of an item without a positive margin, so that probability still orders such items


def apply_objective(
    catalog: LiveCatalog, objective: Objective, items: NDArray[np.int32], scores: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Multiply `scores` by each item's price or margin, divided by the greatest among `items`.

    An unknown price is the median of the known prices of `items`. An unknown cost gives the median of their known
    ratios of margin to price. If no cost is known, "margin" therefore ranks like "revenue".
    """
    if objective == "probability":
        return scores
    prices = catalog.attributes["price"][items]
    values = _fill_with_median(prices, prices > 0)
    if objective == "margin":
        costs = catalog.costs[items]
        values *= _fill_with_median(1 - costs / values, (costs >= 0) & (prices > 0))
    relative_values = np.maximum(values / values.max(initial=1), MIN_RELATIVE_VALUE)
    return scores * relative_values.astype(np.float32)


def mask_margin_scores(objective: Objective, ranked: ScoredItems) -> ScoredItems:
    """For "margin", replace the scores by 1, 1/2, 1/3 and so on, which reveal no more than the order does."""
    if objective != "margin":
        return ranked
    return ranked._replace(scores=np.reciprocal(np.arange(1, len(ranked.items) + 1, dtype=np.float32)))


def _fill_with_median(values: NDArray[np.number], is_known: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Replace the unknown `values` by the median of the known ones, or by 1 if there are none."""
    return np.where(is_known, values, np.median(values[is_known]) if is_known.any() else 1.0)
