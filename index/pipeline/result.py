"""The typed output of the pipeline.

It refers to items by index. Prices, titles and categories are read when a reply is built, so a cached result shows
their current values.
"""

from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET, UnsetType
from numpy.typing import NDArray

from index.schema import Explanation, Method

SCORE_SCALE = 1_000_000
OFFER_DTYPE = np.dtype(
    [
        ("offered_item", np.int32),
        ("score", np.int32),  # from 0 to SCORE_SCALE
        ("reason", np.int32),  # one of the reasons below
        ("reason_item", np.int32),  # the item that the reason names
        ("proxied_item", np.int32),  # the cart item for which `reason_item` is a proxy, or -1
        ("order_count", np.int32),  # the orders that the reason counts
        ("is_count_exact", np.int32),  # 0 if `order_count` is a lower bound
    ]
)

type OfferRows = NDArray[Any]  # [offer] OFFER_DTYPE

# Reasons, as plain integers because kernels store them.
BOUGHT_WITH = 0  # it shares `order_count` orders with `reason_item`, a query item
LINKED = 1  # `reason_item` shares orders with it and with a query item
BEST_SELLER = 2
SOLD = 3  # it is in `order_count` orders, possibly 0
PINNED = 4  # the shop pinned it to `reason_item`, or with a rule if that is -1
SIMILAR = 5  # it is a substitute for `reason_item`


class ScoredItems(NamedTuple):
    """A list between the rank and explain stages."""

    items: NDArray[np.int32]
    scores: NDArray[np.float32]


class Recommendation(NamedTuple):
    offers: OfferRows  # best first
    method: Method
    sets: tuple[OfferRows, ...] = ()  # groups of items that reach the threshold together
    gap: int | None = None  # threshold minus subtotal, at least 0, in 1 / MONEY_SCALE; None without a threshold
    unknown_ids: tuple[str, ...] = ()  # cart ids that are not in the catalog
    explanation: Explanation | UnsetType = UNSET
