"""Replays real orders through the serving code: hide one item of an order, and look for it in the list for the rest.

Every method answers a day's carts before it receives that day's orders. Hits are counted by product.
"""

from collections.abc import Container, Mapping
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray

from index.evaluation.baselines import BASELINE_METHODS, Baselines
from index.evaluation.metrics import BacktestResult, MethodLists
from index.recommender import Recommender, build_vector_index
from index.schema import DEFAULT_LIMIT, CartRequest
from index.updates import ServingSnapshot, UpdateBatcher
from models.bundles.config import BundleConfig
from models.bundles.data.baskets import Baskets
from models.bundles.data.cases import HoldoutCase, iter_replay_batches, sample_cases
from models.bundles.data.order_index import OrderIndex
from models.bundles.data.products import find_first_variants
from models.registry.artifact import Release
from streams.aggregates.catalog import CatalogMerger, merge_catalog
from streams.aggregates.lines import LINE_COLUMNS
from streams.aggregates.overrides import decode_item_fields
from streams.common.encoding import LabelEncoder, find_indices
from streams.common.errors import InsufficientDataError
from streams.common.limits import MAX_LIMIT, MONEY_SCALE
from streams.snapshot.snapshot import Snapshot

MIN_GAP_SHARE = 0.7  # a threshold case's gap is uniform from this share of the hidden item's price to all of it


def evaluate_release(
    snapshot: Snapshot, release: Release | None, config: BundleConfig, start_time: int, case_count: int, device: str
) -> pl.DataFrame:
    """Return a row of metrics for cobuy, then one for each baseline. `release` must predate `start_time`."""
    result = run_backtest(snapshot, {"cobuy": release}, config, start_time, case_count, device)
    if not result.cases:
        raise InsufficientDataError(
            "cannot backtest bundles: no order in the test period has two items; import more orders"
        )
    return pl.DataFrame(result.compute_metrics()).cast({pl.Null: pl.Float64})


def run_backtest(
    snapshot: Snapshot,
    releases: Mapping[str, Release | None],
    config: BundleConfig,
    start_time: int,
    case_count: int,
    device: str,
    frozen: Container[str] = (),
    product_ids: Mapping[str, str] | None = None,
) -> BacktestResult:
    """Query `releases`, by method name, and the baselines with about `case_count` carts ordered since `start_time`.

    The methods named in `frozen` do not receive those orders. `product_ids`, by item id, counts hits by products that
    the recommenders do not know. Each list is then a longer one without repeated products and those of the cart.
    """
    initial, batcher, test_lines, catalog = _split_snapshot(snapshot, start_time, 2 * config.history_lines)
    recommenders = {
        method: Recommender(initial, config, release, build_vector_index(release, device))
        for method, release in releases.items()
    }

    # An item is a row of `catalog`, which includes the test period's new items. Baselines and results use products.
    item_ids, limit = catalog["item_id"].to_list(), DEFAULT_LIMIT if product_ids is None else MAX_LIMIT
    labels = (
        catalog["product_id"]
        if product_ids is None
        else pl.Series(list(map(product_ids.get, item_ids)), dtype=pl.String)
    )
    first_variants, inverse = np.unique(find_first_variants(labels), return_inverse=True)
    products, product_count = inverse.astype(np.int32), len(first_variants)  # [item]
    products_by_id = dict(zip(item_ids, products.tolist(), strict=True))
    initial_items = find_indices(catalog["item_id"], initial.catalog["item_id"])
    past_baskets = initial.baskets.pool_items(products[initial_items])
    prices = np.zeros(len(catalog), np.int64)
    prices[initial_items] = initial.catalog["price"].fill_null(0).to_numpy()
    order_index = OrderIndex(past_baskets, product_count, config.history_lines, snapshot.config)
    baselines = Baselines(order_index, products, prices, ~catalog["never_offer"].to_numpy())

    def collect_lists(cart: NDArray[np.int32], cart_products: NDArray[np.int32], gap: int) -> MethodLists:
        request = CartRequest([item_ids[item] for item in cart], limit, subtotal=0, threshold=gap / MONEY_SCALE or None)
        lists, excluded = baselines.recommend_items(cart_products, gap), set(cart_products.tolist())
        for method, recommender in recommenders.items():
            offered = dict.fromkeys(
                products_by_id[offer.item_id] for offer in recommender.recommend_items(request).items
            )
            lists[method] = [product for product in offered if product not in excluded][:DEFAULT_LIMIT]
        return lists

    baskets, rng = Baskets.from_lines(test_lines, catalog["item_id"]), np.random.default_rng(0)
    is_counted = ~baskets.find_excess_orders()  # a burst would reward the release that has learned it
    baskets = baskets.drop_repeated_products(products)
    cases_per_order = case_count / (int(is_counted[baskets.multi_item_orders].sum()) or 1)
    cases_by_order = sample_cases(baskets, cases_per_order * is_counted, 0, rng)
    order_starts = np.append(np.flatnonzero(test_lines["order_id"].is_first_distinct().to_numpy()), len(test_lines))
    cases, lists, threshold_lists = [], [], []
    for start, end in iter_replay_batches(baskets):
        for order, cart, hidden in chain(*cases_by_order[start:end]):
            cases.append(case := HoldoutCase(order, products[cart], products[hidden]))
            gap = int(baselines.prices[hidden[0]] * rng.uniform(MIN_GAP_SHARE, 1))
            lists.append(collect_lists(cart, case.cart, 0))
            threshold_lists.append(collect_lists(cart, case.cart, gap) if gap else None)
        lines = test_lines[int(order_starts[start]) : int(order_starts[end])]
        batcher.add_orders(lines["order_id"], lines)
        batch = batcher.take_batch()
        for method, recommender in recommenders.items():
            if method not in frozen:
                recommender.apply_update(batch)
        baselines.add_orders(baskets.slice_orders(start, end))
    return BacktestResult(
        methods=[*releases, *BASELINE_METHODS],
        cases=cases,
        lists=lists,
        threshold_lists=threshold_lists,
        categories=LabelEncoder().encode_column(catalog["category"])[first_variants],
        order_counts=np.bincount(past_baskets.items, minlength=product_count),
    )


def _split_snapshot(
    snapshot: Snapshot, start_time: int, line_count: int
) -> tuple[ServingSnapshot, UpdateBatcher, pl.DataFrame, pl.DataFrame]:
    """Return the shop as of `start_time`, a batcher for it, the purchase lines since then, and the catalog after them.

    Only about `line_count` earlier lines are read, to bound the cost. Items that sold only before them are omitted.
    Every item is in stock, because stock history is not recorded.
    """
    reader, columns = snapshot.line_reader, [name for name in LINE_COLUMNS if name != "tags"]
    lines = reader.read(columns, reader.find_newest_start(line_count, start_time))
    lines = lines.with_columns(
        tags=pl.lit([], pl.List(pl.String))
    )  # deriving tags is slow, and no case filters by them
    first_row, split_row = (lines["time"].search_sorted(time, "left") for time in (snapshot.window_start, start_time))
    past_lines, test_lines = (
        lines[first_row:split_row],
        lines[max(first_row, split_row) :].filter(pl.col("quantity") > 0),
    )
    merger, item_fields = CatalogMerger(), decode_item_fields(snapshot.overrides)
    merger.update_overrides({item_id: fields | {"available": None} for item_id, fields in item_fields.items()})
    merger.add_lines([past_lines])
    past_catalog = merger.build_catalog()
    past_baskets = Baskets.from_lines(past_lines.tail(line_count), past_catalog["item_id"])
    initial = ServingSnapshot(past_baskets, past_catalog, snapshot.currency, snapshot.config)
    return initial, UpdateBatcher(merger), test_lines, merge_catalog([lines], snapshot.overrides).build_catalog()
