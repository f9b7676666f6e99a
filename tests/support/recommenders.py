"""Builds recommenders for tests, and sends them requests and updates."""

import polars as pl

from index.recommender import Recommender, build_vector_index
from index.schema import CartRequest
from index.updates import ItemUpdateBatch, OrderBatcher, ServingSnapshot
from streams.aggregates.lines import LINE_COLUMNS, sort_lines
from streams.schema.events import ItemUpdate
from tests.support import synthetic_shop


def build_recommender(snapshot=None, release=None, config=synthetic_shop.CONFIG):
    """By default, for the synthetic shop and without a release."""
    serving_snapshot = ServingSnapshot.from_snapshot(snapshot or synthetic_shop.build_snapshot(), config)
    return Recommender(serving_snapshot, config, release, build_vector_index(release, "cpu"))


def build_trained_recommender(config=synthetic_shop.CONFIG):
    """The first call trains the synthetic shop's release, so only integration tests use this."""
    return build_recommender(release=synthetic_shop.train_release(), config=config)


def request_bundle(recommender, *item_ids, **options):
    return recommender.recommend_items(CartRequest(list(item_ids), **options))


def get_offered_ids(recommender, *item_ids, **options):
    return [offer.item_id for offer in request_bundle(recommender, *item_ids, **options).items]


def apply_orders(recommender, baskets, time=synthetic_shop.WATERMARK):
    """`baskets` maps each order id to a list of item ids or line fields. An empty list retracts the order."""
    lines = synthetic_shop.build_order_lines(baskets, time)
    recommender.apply_update(OrderBatcher(pl.Series(list(baskets), dtype=pl.String), lines).take_batch())


def apply_snapshot_orders(recommender, snapshot, order_ids):
    """Apply these orders as `snapshot` has them. One that is not active there is retracted."""
    chunks = snapshot.line_reader.iter_chunks(LINE_COLUMNS)  # unlike `read`, it derives no tags
    lines = sort_lines(pl.concat(chunks).filter(pl.col("order_id").is_in(order_ids)))
    recommender.apply_update(OrderBatcher(pl.Series(order_ids, dtype=pl.String), lines).take_batch())


def update_item(recommender, item_id, **fields):
    recommender.apply_update(ItemUpdateBatch.from_updates([ItemUpdate(item_id, **fields)]))
