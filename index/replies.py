"""From the pipeline's result to a reply: item ids, current prices and titles, and reason texts."""

from functools import lru_cache

from index.catalog.live_catalog import LiveCatalog
from index.pipeline.result import (
    BEST_SELLER,
    BOUGHT_WITH,
    LINKED,
    PINNED,
    SCORE_SCALE,
    SIMILAR,
    OfferRows,
    Recommendation,
)
from index.schema import CartReply, Offer, OfferSet
from streams.common.limits import MONEY_SCALE


def build_reply(catalog: LiveCatalog, recommendation: Recommendation, release_id: str | None) -> CartReply:
    offers, gap = build_offers(catalog, recommendation.offers), recommendation.gap
    sets = [_build_offer_set(catalog, rows) for rows in recommendation.sets]
    gap_amount = None if gap is None else gap / MONEY_SCALE
    unknown_ids = list(recommendation.unknown_ids)
    return CartReply(
        offers, release_id, unknown_ids, sets, gap_amount, recommendation.method, recommendation.explanation
    )


def _build_offer_set(catalog: LiveCatalog, rows: OfferRows) -> OfferSet:
    total_price = sum(catalog.attributes["price"][rows["offered_item"]].tolist())
    return OfferSet(build_offers(catalog, rows), total_price / MONEY_SCALE)


def build_offers(catalog: LiveCatalog, rows: OfferRows) -> list[Offer]:
    item_ids, titles, categories, offers = catalog.item_ids, catalog.titles, catalog.categories.labels, []
    product_ids, urls, image_urls = catalog.variants.product_ids, catalog.urls, catalog.image_urls
    records, get_title = catalog.attributes.take(rows["offered_item"]), catalog.get_product_title
    for row, price, category in zip(
        rows.tolist(), records["price"].tolist(), records["category"].tolist(), strict=True
    ):
        item, score, reason, reason_item, proxied_item, order_count, is_count_exact = row
        name = get_title(reason_item)
        orders = _format_order_count(order_count, is_count_exact)
        if reason == BOUGHT_WITH and proxied_item < 0:
            text = f"bought with {name} in {orders}"
        elif reason == BOUGHT_WITH:
            text = f"bought with {name}, which is like {get_title(proxied_item)}, in {orders}"
        elif reason == LINKED:
            text = f"linked through {name}"
        elif reason == PINNED:
            text = f"pinned to {name}" if reason_item >= 0 else "pinned by a rule"
        elif reason == SIMILAR:
            text = f"similar to {name}"
        elif reason == BEST_SELLER:
            text = "best seller"
        else:
            text = f"sold in {orders}" if order_count else "in the catalogue"
        offers.append(
            Offer(
                item_ids[item],
                score / SCORE_SCALE,
                text,
                price / MONEY_SCALE or None,
                titles[item],
                categories[category],
                product_ids[item],
                urls[item],
                image_urls[item],
                catalog.currency,
            )
        )
    return offers


@lru_cache(maxsize=4_096)
def _format_order_count(order_count: int, is_exact: int) -> str:
    return f"{'' if is_exact else 'at least '}{order_count} order{'s' if order_count > 1 else ''}"
