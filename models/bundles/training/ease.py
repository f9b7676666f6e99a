"""EASE (Steck, 2019): a ridge regression of each top item on all the others.

Unlike a pair count, a weight discounts what the cart's other items explain. The solve takes cubic time, so it covers
a fixed number of best sellers.
"""

import numpy as np
import polars as pl
import torch
from scipy import sparse

from models.bundles.data.baskets import Baskets
from models.bundles.retrieval.top_items import EASE_RIDGE, EASE_WEIGHT_SCALE
from models.bundles.training.cooccurrence import build_incidence_matrix, compute_recency_weights
from models.registry.artifact import Model
from streams.common.time import DAY, compute_watermark

TOP_ITEM_COUNT = 2_816
MIN_TOP_ITEM_ORDERS = 5
FIT_HALF_LIFE, SELECTION_HALF_LIFE = 100, 45  # days; for weighting orders, and for selecting the top items
RIDGE_PER_ORDER = 1.0  # added to an item's penalty per weighted order of it, which is equivalent to input dropout


def fit_ease(baskets: Baskets, item_ids: pl.Series, device: str) -> Model:
    """Select the top items of `baskets`, and return the arrays that `TopItemModel` loads."""
    matrix = build_incidence_matrix(baskets, len(item_ids))
    is_eligible = np.bincount(baskets.items, minlength=len(item_ids)) >= MIN_TOP_ITEM_ORDERS
    sales = (matrix.T @ compute_recency_weights(baskets, SELECTION_HALF_LIFE)) * is_eligible
    top_items = np.argsort(-sales, kind="stable")[: min(TOP_ITEM_COUNT, np.count_nonzero(sales))]
    matrix = matrix[:, top_items]
    order_weights = compute_recency_weights(baskets, FIT_HALF_LIFE) / np.sqrt(baskets.sizes, dtype=np.float32)
    gram = torch.from_numpy((matrix.T.tocsr() @ (sparse.diags_array(order_weights) @ matrix)).toarray()).to(device)
    gram.diagonal().mul_(1 + RIDGE_PER_ORDER).add_(EASE_RIDGE)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
    weights = (inverse / -inverse.diagonal()).fill_diagonal_(0)  # [query item, candidate]
    quantized = (weights * EASE_WEIGHT_SCALE).round().clamp(1 - EASE_WEIGHT_SCALE, EASE_WEIGHT_SCALE - 1).short()
    trained_until = baskets.times[baskets.times <= (compute_watermark(baskets.times) or 0) + DAY].max(initial=0)
    return Model(
        {"head_weights": quantized.contiguous().cpu().numpy(), "head_support": gram.diagonal().cpu().numpy().copy()},
        {"head_items": item_ids.gather(top_items).to_frame()},
        metadata={"head_time": int(trained_until)},
    )
