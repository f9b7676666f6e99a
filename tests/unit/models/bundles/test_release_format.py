"""Existing releases store the names in this file. If one changes, they serve without part of their model."""

import numpy as np
import polars as pl

from models.bundles.data.baskets import Baskets
from models.bundles.ranking.features import FEATURES
from models.bundles.ranking.ranker import load_ranker
from models.bundles.retrieval.model_arrays import ItemMapping, load_model_arrays
from models.bundles.retrieval.top_items import TopItemModel
from models.registry.artifact import Model
from tests.support.synthetic_shop import WATERMARK, build_order_lines

STORED_FEATURES = """
    broad sharp walk fortnight today small segment segment_alike partners plain link_forward_sum
    link_forward_max link_backward_sum link_backward_max link_walk_sum link_walk_max links together_forward_sum
    together_forward_max together_backward_sum together_mutual_sum adjacent_forward_sum adjacent_forward_max
    adjacent_backward_sum adjacent_mutual_sum weight_sum weight_max weight_second weight_backed weight_alone
    weight_backward support cohesion vector_mean has_vector sales_1 sales_3 sales_10 sales_30 sales_120 orders
    idle age price discount same_category lift_mean lift_max category_votes title_max title_mean serial
    same_price price_ratio twin cart_size cart_orders cart_rarest certainty closest all_broad all_sharp all_walk
    all_fortnight all_today all_small all_segment all_segment_alike
"""
CATALOG_IDS = pl.Series(["new", "b", "a"])


def test_feature_names_and_their_order_are_unchanged():
    assert list(FEATURES) == STORED_FEATURES.split()


def test_ranker_is_read_and_written_under_the_stored_names():
    names = ["ranker_bounds", "ranker_first", "ranker_second", "ranker_last"]
    arrays = {name: np.full((1, 1), index, np.float32) for index, name in enumerate(names)}
    model = Model(arrays, metadata={"features": STORED_FEATURES.split()})
    ranker = load_ranker(model)
    assert [ranker.feature_bounds, ranker.first_layer, ranker.second_layer, ranker.output_layer] == [0, 1, 2, 3]
    assert ranker.to_model() == model


def test_links_embeddings_and_lifts_are_read_from_the_stored_names_and_reindexed():
    arrays = {
        "link_starts": np.array([0, 2, 2, 2]),
        "link_items": np.array([1, 2]),
        "link_weights": np.array([[1, 2, 3], [4, 5, 6]]),
        "inputs": np.array([[7, 1]]),
        "outputs": np.array([[8, 9]]),
        "category_lifts": np.array([[0.5]]),
    }
    tables = {
        "linked_items": pl.DataFrame({"item_id": ["a", "b", "deleted"]}),
        "embedded_items": pl.DataFrame({"item_id": ["b"]}),
        "linked_categories": pl.DataFrame({"category": ["tea"]}),
    }
    loaded = load_model_arrays(Model(arrays, tables), ItemMapping(CATALOG_IDS, np.arange(3)), [None, "coffee", "tea"])
    assert loaded.items["link_count"].tolist() == [0, 0, 2]
    assert loaded.link_items.tolist() == [1, -1]
    assert loaded.items["vector_row"].tolist() == [-1, 0, -1]
    assert loaded.category_rows.tolist() == [-1, -1, 0]
    for name in ("link_weights", "inputs", "outputs", "category_lifts"):
        assert getattr(loaded, name).tolist() == arrays[name].tolist()


def test_ease_weights_are_read_from_the_stored_names():
    arrays = {"head_weights": np.array([[0, 16_384], [-8_192, 0]], np.int16), "head_support": np.array([10.0, 20.0])}
    model = Model(arrays, {"head_items": pl.DataFrame({"item_id": ["a", "b"]})}, metadata={"head_time": WATERMARK})
    baskets = Baskets.from_lines(build_order_lines({"1": ["a", "b"]}), CATALOG_IDS)
    mapping = ItemMapping(CATALOG_IDS, np.arange(3))
    pairs = TopItemModel(model, mapping, baskets, WATERMARK - 1).pairs  # "head_time" prevents a gradient step
    assert pairs.items[:2].tolist() == [2, 1]
    assert pairs.ease_weights[:2, :2].tolist() == [[0, 0.5], [-0.25, 0]]
    assert pairs.support[:2].tolist() == [10, 20]
