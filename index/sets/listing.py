"""From a snapshot to the table of sets that the shop can sell now."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from index.catalog.live_catalog import LiveCatalog
from index.rules.engine import RuleEngine
from index.rules.factors import compute_rule_factors
from index.sets.mining import SetStatistics, find_significant_sets
from index.updates import NOT_MERCHANDISE
from models.bundles.data.baskets import Baskets
from models.bundles.data.splits import load_newest_baskets
from streams.aggregates.rules import decode_merchandising_rules
from streams.common.encoding import find_indices
from streams.snapshot.snapshot import Snapshot

MAX_COUNTED_LINES = 5_000_000  # the newest in the graph's window
MAX_SETS_PER_PRODUCT = 3  # of each size; otherwise the combinations of one product line fill the list

SET_SCHEMA = pl.Schema(
    {
        "item_ids": pl.List(pl.String),  # each product's best-selling variant among those that may be offered
        "product_ids": pl.List(pl.String),
        "titles": pl.List(pl.String),
        "categories": pl.List(pl.String),
        "orders": pl.Int64(),
        "lift": pl.Float64(),
        "lift_lower_bound": pl.Float64(),
        "score": pl.Float64(),
        "price": pl.Int64(),  # this and `cost` are sums over `item_ids`, in 1 / MONEY_SCALE; null if a term is unknown
        "cost": pl.Int64(),
    }
)


def find_product_sets(snapshot: Snapshot) -> pl.DataFrame:
    """Return the sets as rows of SET_SCHEMA, best first."""
    if snapshot.watermark is None:
        return pl.DataFrame(schema=SET_SCHEMA)
    item_ids, catalog = snapshot.catalog["item_id"], LiveCatalog(snapshot.catalog)
    rules = RuleEngine(catalog, lambda items: np.zeros(len(items)), decode_merchandising_rules(snapshot.overrides))
    products = catalog.variants.first_variants[: len(catalog)]  # [item]
    baskets = load_newest_baskets(snapshot, MAX_COUNTED_LINES, item_ids)
    is_counted = snapshot.config.is_graph_order(baskets.sizes) & ~baskets.find_excess_orders()
    baskets = baskets.take_orders(np.flatnonzero(is_counted))

    offered_items = _select_offered_items(catalog, rules, baskets)
    graph = snapshot.read_sliced_graph()
    graph_products = np.append(products, -1)[find_indices(item_ids, graph.items)]
    results = find_significant_sets(_build_order_matrix(catalog, baskets), offered_items >= 0, graph, graph_products)
    rows = [row for statistics in results for row in _iter_rows(catalog, rules, offered_items, statistics)]
    return pl.DataFrame(rows, SET_SCHEMA, orient="row").sort("score", descending=True, maintain_order=True)


def _build_order_matrix(catalog: LiveCatalog, baskets: Baskets) -> sparse.csc_array:
    """Return [order, product] whether the order has a variant of the product. A fee does not add to an order's size."""
    is_merchandise = catalog.attributes["exclusions"][baskets.items] & NOT_MERCHANDISE == 0
    orders = np.repeat(np.arange(len(baskets)), baskets.sizes)[is_merchandise]
    products = catalog.variants.first_variants[baskets.items[is_merchandise]]
    return sparse.csc_array((np.ones(len(orders), np.bool_), (orders, products)), (len(baskets), len(catalog)))


def _select_offered_items(catalog: LiveCatalog, rules: RuleEngine, baskets: Baskets) -> NDArray[np.int32]:
    """Return [product] its best-selling variant that is in stock and not blocked, or -1."""
    items = np.flatnonzero(catalog.attributes["exclusions"][: len(catalog)] == 0).astype(np.int32)
    items = items[compute_rule_factors(rules.evaluate_rules([], None).factors, items) > 0]
    items = items[np.argsort(-np.bincount(baskets.items, minlength=len(catalog))[items], kind="stable")]
    items = items[catalog.variants.find_distinct_rows(items)]
    offered_items = np.full(len(catalog), -1, np.int32)
    offered_items[catalog.variants.first_variants[items]] = items
    return offered_items


def _iter_rows(
    catalog: LiveCatalog, rules: RuleEngine, offered_items: NDArray[np.int32], statistics: SetStatistics
) -> Iterator[tuple[Any, ...]]:
    """Yield a row of SET_SCHEMA for each set that is not blocked, within MAX_SETS_PER_PRODUCT."""
    set_counts = Counter[int]()
    for products, *figures in zip(*(column.tolist() for column in (*statistics, statistics.scores)), strict=True):
        items = offered_items[products].tolist()
        if max(set_counts[item] for item in items) >= MAX_SETS_PER_PRODUCT or _is_set_blocked(catalog, rules, items):
            continue
        set_counts.update(items)
        records, costs = catalog.attributes[items], catalog.costs[items]
        yield (
            [catalog.item_ids[item] for item in items],
            [catalog.variants.product_ids[item] for item in items],
            [catalog.get_product_title(item) for item in items],
            [catalog.categories.labels[category] for category in records["category"]],
            *figures,
            int(records["price"].sum()) if records["price"].all() else None,
            int(costs.sum()) if costs.min() >= 0 else None,
        )


def _is_set_blocked(catalog: LiveCatalog, rules: RuleEngine, items: list[int]) -> bool:
    """Return whether one of `items` may not be offered to a cart of the others."""
    for item in items:
        cart = [other for other in items if other != item]
        if not compute_rule_factors(rules.evaluate_rules(cart, None).factors, np.array([item], np.int32))[0]:
            return True
    return not set(items).isdisjoint(catalog.find_blocked_items([catalog.item_ids[item] for item in items]))
