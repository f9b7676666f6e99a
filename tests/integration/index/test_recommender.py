"""The recommender with a trained release."""

import subprocess
import sys
from dataclasses import replace

import pytest

from models.bundles.config import BundleConfig
from models.bundles.training.pipeline import train_model
from models.common.job import JobContext
from models.registry.artifact import Release
from streams.common.time import DAY
from tests.support import shops
from tests.support.recommenders import (
    apply_orders,
    build_recommender,
    build_trained_recommender,
    get_offered_ids,
    request_bundle,
    update_item,
)
from tests.support.synthetic_shop import (
    BRANDS,
    CONFIG,
    MEAL_COUNT,
    WATERMARK,
    format_item_id,
    get_meal_suffix,
    train_release,
)

MAIN = format_item_id(0, "main")
MAINS = [format_item_id(meal, "main") for meal in range(MEAL_COUNT)]


@pytest.fixture
def recommender():
    return build_trained_recommender()


def test_the_rest_of_the_meal_ranks_first(recommender):
    hit_count = 0
    for meal in range(MEAL_COUNT):
        reply = request_bundle(recommender, MAINS[meal], format_item_id(meal, "side"), limit=4)
        expected = {format_item_id(meal, course, brand) for course in ("sauce", "drink") for brand in BRANDS}
        hit_count += len(expected & {offer.item_id for offer in reply.items})
        assert (reply.method, reply.release) == ("ranker", "r1")
    assert hit_count >= 0.9 * 4 * MEAL_COUNT


def test_a_substitute_is_not_offered_for_title_similarity(recommender):
    for meal, item_id in enumerate(MAINS):
        assert format_item_id(meal, "main", "bolt") not in get_offered_ids(recommender, item_id, limit=5)


def test_a_new_pair_is_offered_without_retraining(recommender):
    assert request_bundle(recommender, "kettle").unknown_items == ["kettle"]
    apply_orders(recommender, {f"new {number}": ["kettle", "descaler"] for number in range(3)})
    offer = request_bundle(recommender, "kettle").items[0]
    assert (offer.item_id, offer.reason) == ("descaler", "bought with kettle in 3 orders")


def test_a_new_item_is_offered_with_an_existing_one(recommender):
    for hour in range(8):  # identical orders at one time would be a burst
        apply_orders(recommender, {f"new {hour}": [MAIN, "napkins"]}, WATERMARK + hour * DAY // 24)
    assert "napkins" in get_offered_ids(recommender, MAIN)


def test_an_unsold_item_gets_the_complements_of_similar_items(recommender):
    update_item(recommender, "unsold", title=f"crest main dish{get_meal_suffix(MAIN)}", category="main")
    offers = request_bundle(recommender, "unsold", limit=4).items
    assert {get_meal_suffix(offer.item_id) for offer in offers} == {get_meal_suffix(MAIN)}
    assert "main" not in {offer.category for offer in offers}
    assert "which is like crest main" in offers[0].reason


def test_a_shop_of_fifty_orders_gets_graph_scores_and_a_note():
    orders = [shops.make_order(str(n), f"tea {n % 5}", f"pot {n % 5}", *["bag"] * (n % 5 > 0)) for n in range(50)]
    snapshot = shops.build_snapshot(orders)
    model = train_model(snapshot, CONFIG, JobContext())
    reply = request_bundle(build_recommender(snapshot, Release("r1", model)), "tea 0")
    assert "plain graph scores" in model.notes[0]
    assert (reply.method, reply.items[0].item_id, len(reply.items)) == ("graph", "pot 0", 10)


def test_variety_spreads_a_list_over_categories():
    def count_categories(variety):
        recommender = build_trained_recommender(BundleConfig(variety=variety))
        replies = (request_bundle(recommender, item_id, limit=3) for item_id in MAINS)
        return sum(len({offer.category for offer in reply.items}) for reply in replies)

    assert count_categories(0) < count_categories(CONFIG.variety) < count_categories(0.9) == 3 * MEAL_COUNT


def test_compaction_frees_capacity_and_changes_no_list():
    recommender = build_recommender()  # without a ranker, whose online estimates a rebuild corrects
    state, batch_number = recommender.state, 0
    while not state.needs_compaction:
        baskets = {f"{batch_number} {n}": [MAINS[n % MEAL_COUNT], format_item_id(n % 7, "side")] for n in range(500)}
        apply_orders(recommender, baskets)
        batch_number += 1
    expected, swap_indexes = get_offered_ids(recommender, MAIN), state.prepare_compaction()
    assert get_offered_ids(recommender, MAIN) == expected
    swap_indexes()
    assert (get_offered_ids(recommender, MAIN), state.needs_compaction) == (expected, False)
    apply_orders(recommender, {"new": ["kettle", "descaler"]})
    assert get_offered_ids(recommender, "kettle")[0] == "descaler"


def test_a_ranker_with_other_features_is_ignored_with_a_warning(caplog):
    model = train_release().model
    release = Release("r0", replace(model, metadata=model.metadata | {"features": ["other"]}))
    assert request_bundle(build_recommender(release=release), MAIN).method == "graph"
    assert "cobuy train bundles" in caplog.text


def test_faiss_is_imported_only_for_a_vector_index_and_torch_never():
    code = """
import sys
import index.evaluation.validation, index.updates, index.warmup
assert "faiss" not in sys.modules
index.warmup.warm_up_kernels()
assert "faiss" in sys.modules and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
