"""The lists that a backtest collected, and their accuracy and diversity metrics."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.bundles.data.cases import HoldoutCase

HEAD_SHARE = 0.01  # of the items sold; the rest are the tail

type MethodLists = dict[str, list[int]]  # the items that each method offered for one case


@dataclass(frozen=True)
class BacktestResult:
    """A case's target is its first hidden item. Every item here is a product, so any variant of the target is a hit."""

    methods: list[str]
    cases: list[HoldoutCase]
    lists: list[MethodLists]  # [case] without a threshold
    threshold_lists: list[MethodLists | None]  # [case] None if the target has no price
    categories: NDArray[np.int32]  # [item]
    order_counts: NDArray[np.int64]  # [item] before the test period

    def compute_ranks(self, method: str, with_threshold: bool = False) -> NDArray[np.int64]:
        """Return the zero-based position of the target, or -1, in each case that has such a list."""
        case_lists = zip(self.cases, self.threshold_lists if with_threshold else self.lists, strict=True)
        pairs = ((int(case.hidden[0]), lists[method]) for case, lists in case_lists if lists is not None)
        return np.array([items.index(target) if target in items else -1 for target, items in pairs], np.int64)

    def compute_metrics(self) -> list[dict[str, Any]]:
        """Return one row for each method. A metric is None if no case applies to it."""
        return [self._compute_row(method) for method in self.methods]

    def _compute_row(self, method: str) -> dict[str, Any]:
        lists, categories = [each[method] for each in self.lists], self.categories
        ranks = self.compute_ranks(method)
        head_size = int(HEAD_SHARE * np.count_nonzero(self.order_counts))
        head_items = np.argsort(-self.order_counts, kind="stable")[:head_size]
        is_tail = ~np.isin([case.hidden[0] for case in self.cases], head_items)
        is_new_category = np.array(
            [categories[case.hidden[0]] not in categories[case.cart] for case in self.cases], bool
        )
        return {
            "method": method,
            "hit_rate": _compute_mean(ranks >= 0),
            "ndcg": _compute_mean((ranks >= 0) / np.log2(np.abs(ranks) + 2)),
            "tail_hit_rate": _compute_mean(ranks[is_tail] >= 0),
            "new_category_hit_rate": _compute_mean(ranks[is_new_category] >= 0),
            "threshold_hit_rate": _compute_mean(self.compute_ranks(method, with_threshold=True) >= 0),
            "coverage": round(len(set(chain(*lists))) / len(self.order_counts), 4),
            "categories_per_list": _compute_mean([len(set(categories[items])) for items in lists if categories.any()]),
        }


def _compute_mean(values: Any) -> float | None:
    return round(float(np.mean(values)), 4) if len(values) else None
