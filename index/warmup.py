"""Keeps JIT compilation out of the first requests."""

import polars as pl

from index.browsing import build_neighborhood
from index.recommender import Recommender, build_vector_index
from index.schema import CartRequest
from index.updates import ServingSnapshot, UpdateBatcher
from models.bundles.config import MIN_HISTORY_LINES, BundleConfig
from models.bundles.data.baskets import Baskets
from models.bundles.ranking.ranker import create_zero_ranker
from models.registry.artifact import Release
from streams.aggregates.catalog import merge_catalog
from streams.aggregates.lines import create_sample_lines
from streams.common.config import AggregationConfig
from streams.schema.rules import ItemMatch, MerchandisingRule


def warm_up_kernels() -> None:
    """Load or compile every serving kernel, by running each kind of lookup and update on a one-order shop."""
    release, lines = Release("", create_zero_ranker().to_model()), create_sample_lines().to_table()
    batcher = UpdateBatcher(merge_catalog([lines], {}))
    catalog = batcher.merger.build_catalog()
    snapshot = ServingSnapshot(Baskets.from_lines(lines, catalog["item_id"]), catalog, None, AggregationConfig())
    recommender = Recommender(snapshot, BundleConfig(MIN_HISTORY_LINES), release, build_vector_index(release, "cpu"))
    recommender.track_invalidations().record_published("a", ["b"])
    match = ItemMatch(min_price=0)
    recommender.state.rule_engine.update_rules({"": MerchandisingRule("boost", match, 2, cart=match)})
    batcher.add_overrides({"unsold": {"item_id": "unsold"}})
    recommender.apply_update(batcher.take_batch())
    recommender.recommend_items(CartRequest(["a"], threshold=1))
    recommender.item_cache.get_reply("unsold")
    build_neighborhood(recommender, ["a"], 1)
    batcher.add_overrides({item_id: {"item_id": item_id, "product_id": "product"} for item_id in ("b", "unsold")})
    recommender.apply_update(batcher.take_batch())
    recommender.state.prepare_compaction()()
    recommender.recommend_items(CartRequest(["a"], threshold=1, explain=True))
    batcher.add_orders(pl.Series(["1"]), lines.clear())
    recommender.apply_update(batcher.take_batch())
