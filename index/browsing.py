"""Item search and the co-purchase graph around a cart, for the web page."""

import numpy as np

from index.pipeline.reasons import count_shared_orders
from index.recommender import Recommender
from index.schema import CartRequest, Edge, Listing, Neighbourhood
from index.state import RecommenderState
from index.updates import RETRACTED
from streams.common.limits import MONEY_SCALE


def search_items(recommender: Recommender, text: str, limit: int) -> list[Listing]:
    """Return the item whose id is `text`, then those whose id or title contains every word, best sellers first.

    It scans the whole catalog, and is safe on any thread.
    """
    state, sales = recommender.state, recommender.state.item_order_index.recent_sales
    # An item that another thread is adding may not have a row in `sales` yet.
    id_matches = [item for item in state.catalog.find_items([text.strip()]) if item < len(sales)]
    matches = state.catalog.title_index.find_items(text)
    matches = matches[matches < len(sales)]
    matches = matches[state.catalog.attributes["exclusions"][matches] & RETRACTED == 0]
    decayed_sales = sales[matches] * state.item_order_index.recent_sales_decay
    best_matches = matches[state.catalog.sort_items(matches, decayed_sales)[:limit]].tolist()
    items, statistics = dict.fromkeys(id_matches + best_matches), state.item_order_index.arrays.items
    return [_build_listing(state, item, statistics[item]) for item in items][:limit]


def build_neighborhood(recommender: Recommender, item_ids: list[str], limit: int) -> Neighbourhood:
    """Return the cart's items and up to `limit` offers as nodes, and an edge for each pair that shares orders.

    There is one node for each product, and orders are counted by product.
    """
    state = recommender.state
    offered_items = recommender.pipeline.recommend_items(CartRequest([*item_ids], limit)).offers["offered_item"]
    items = np.array(state.catalog.find_items(dict.fromkeys(item_ids)) + offered_items.tolist(), np.int32)
    variants = items[state.catalog.variants.find_distinct_rows(items)]
    items, statistics, edges = state.pool_items(variants), state.order_index.arrays.items, []
    nodes = [
        _build_listing(state, variant, statistics[item]) for variant, item in zip(variants.tolist(), items, strict=True)
    ]
    for index, node in enumerate(nodes):
        counts = count_shared_orders(
            state.order_index.arrays, state.generator.scratch.orders, items[index : index + 1], items[:index]
        )
        edges += [
            Edge(nodes[row].item_id, node.item_id, count) for row, (count,) in enumerate(counts.tolist()) if count
        ]
    return Neighbourhood(nodes, edges)


def _build_listing(state: RecommenderState, item: int, statistics: np.void) -> Listing:
    catalog, record = state.catalog, state.catalog.attributes[item]
    return Listing(
        item_id=catalog.item_ids[item],
        title=catalog.titles[item],
        category=catalog.categories.labels[record["category"]],
        price=int(record["price"]) / MONEY_SCALE or None,
        orders=int(statistics["order_count"] + statistics["excess_order_count"]),
        withdrawn=bool(record["exclusions"]),
    )
