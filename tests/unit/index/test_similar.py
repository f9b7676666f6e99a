import numpy as np
import polars as pl

from models.embeddings.vectors import Embeddings
from models.registry.artifact import Release
from streams.schema.items import ItemUpdate
from tests.support.recommenders import build_recommender, update_item
from tests.support.shops import build_snapshot, encode_events, load_local_snapshot, make_order, open_ingest_client

TITLES = {"oxford": "Oxford Cotton Shirt", "poplin": "Poplin Cotton Shirt", "linen": "Linen Shirt", "belt": "Belt"}
ITEMS = [
    *(
        ItemUpdate(f"{product}-{size}", title=f"{title} - {size}", product_id=product, options={"size": size})
        for product, title in TITLES.items()
        for size in "SML"
    ),
    ItemUpdate("mug", title="Mug", category="china"),
    ItemUpdate("cup", title="Cup", category="china"),
    ItemUpdate("box", title="Shipping boxes"),
    ItemUpdate("fee", title="Shipping"),
]
ORDERS = [make_order("1", "oxford-M", "belt-M", "fee")]


def build_shop():
    return build_recommender(build_snapshot(ORDERS, items=ITEMS))


def get_similar_ids(recommender, item_id, limit=10, region=None):
    return [offer.item_id for offer in recommender.similar_items.find_similar_items(item_id, limit, region).items]


def test_without_a_release_titles_give_one_variant_of_each_other_product_in_the_same_size():
    recommender = build_shop()
    assert get_similar_ids(recommender, "oxford-M") == ["poplin-M", "linen-M"]
    assert get_similar_ids(recommender, "oxford-L", limit=1) == ["poplin-L"]
    assert not recommender.similar_items.has_index


def test_without_shared_words_the_category_gives_substitutes():
    (offer,) = build_shop().similar_items.find_similar_items("mug", 10).items
    assert (offer.item_id, offer.reason) == ("cup", "similar to Mug")
    assert 0 < offer.score <= 1


def test_an_unknown_item_is_reported():
    reply = build_shop().similar_items.find_similar_items("missing", 10)
    assert (reply.items, reply.unknown_items) == ([], ["missing"])


def test_non_merchandise_is_not_a_substitute():
    recommender = build_shop()
    assert get_similar_ids(recommender, "box") == []
    update_item(recommender, "fee", never_offer=False)
    assert get_similar_ids(recommender, "box") == ["fee"]


def test_stock_blocks_and_new_items_apply_at_once():
    recommender = build_shop()
    for item_id in ("oxford-M", "poplin-M", "poplin-S"):
        update_item(recommender, item_id, available=False)
    assert get_similar_ids(recommender, "oxford-M") == ["poplin-L", "linen-M"]
    update_item(recommender, "poplin-L", available=False, region="DE")
    assert get_similar_ids(recommender, "oxford-M", region="DE") == ["linen-M"]
    update_item(recommender, "poplin-L", blocked=["oxford-M"])
    update_item(recommender, "new", title="Slim Oxford Cotton Shirt")
    assert get_similar_ids(recommender, "oxford-M") == ["new", "linen-M"]


def test_rules_block_and_bury(tmp_path):
    with open_ingest_client(tmp_path) as (client, _):
        client.write_orders(encode_events(ORDERS), "test")
        client.write_item_updates(ITEMS)
        client.write_rule("block", {"action": "block", "match": {"categories": ["China"]}})
        client.write_rule("bury", {"action": "boost", "factor": 0.1, "match": {"products": ["poplin"]}})
    recommender = build_recommender(load_local_snapshot(tmp_path))
    assert get_similar_ids(recommender, "mug") == []
    assert get_similar_ids(recommender, "oxford-M") == ["linen-M", "poplin-M"]


def test_input_vectors_give_substitutes_by_cosine_from_a_lazy_index():
    # By inner product, or with the constant last dimension, "d" would be closer to "a" than "b" is.
    vectors = {"a": [0.1, 0, 1], "b": [0.5, 0.01, 1], "c": [0, 0.1, 1], "d": [9, 4, 1], "e": [0, 0, 1]}
    inputs = np.array(list(vectors.values()), np.float32)
    release = Release("r1", Embeddings(pl.Series(list(vectors)), inputs, np.zeros_like(inputs)).to_model())
    orders = [make_order(str(day), *vectors, time=f"2026-03-{day:02}T10:00:00Z") for day in range(1, 29)]
    recommender = build_recommender(build_snapshot(orders), release)
    assert not recommender.similar_items.has_index
    assert get_similar_ids(recommender, "a") == ["b", "d"]
    assert get_similar_ids(recommender, "e") == []
    update_item(recommender, "b", available=False)
    assert get_similar_ids(recommender, "a") == ["d"]
