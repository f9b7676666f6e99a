"""The fashion shop, imported as a Shopify export with no options."""

import tempfile
from functools import cache
from pathlib import Path

import pytest

from models.bundles.job import BundleJob
from models.common.job import JobContext
from models.registry.artifact import Release
from tests.support import fashion_shop
from tests.support.fashion_shop import COMPLEMENTS, PRODUCTS, VARIANTS, get_sku
from tests.support.imports import run_import
from tests.support.recommenders import build_recommender, request_bundle, update_item
from tests.support.shops import build_snapshot
from tests.support.synthetic_shop import CONFIG


@cache
def import_shop():
    with tempfile.TemporaryDirectory() as directory:
        fashion_shop.generate_export().write_csv(path := Path(directory) / "orders_export.csv")
        return run_import(path).snapshot


@cache
def train_release(kind):
    if kind == "no release":
        return None
    snapshot = import_shop()
    if kind == "release by variant":
        snapshot = build_snapshot(fashion_shop.generate_lines().drop("product_id", "variant_title"))
    return Release(kind, BundleJob().train(snapshot, CONFIG, JobContext()))


@pytest.fixture(params=["release by product", "release by variant", "no release"])
def recommender(request):
    return build_recommender(import_shop(), train_release(request.param))


def get_products(offers):
    return [VARIANTS[offer.item_id].product for offer in offers]


def test_no_list_repeats_a_product_or_offers_the_product_of_the_cart(recommender):
    for sku, variant in VARIANTS.items():
        threshold = PRODUCTS[variant.product].price + 70
        replies = [request_bundle(recommender, sku, **options) for options in ({"limit": 50}, {"threshold": threshold})]
        assert len(replies[0].items) == len(PRODUCTS) - 1
        assert replies[0].method == ("ranker" if recommender.release_id else "graph")
        assert replies[1].sets
        for offers in [reply.items for reply in replies] + [offer_set.items for offer_set in replies[1].sets]:
            products = [variant.product, *get_products(offers)]
            assert len(set(products)) == len(products), sku


@pytest.mark.parametrize("gap_share", [None, 0.2, 0.6, 1])
def test_each_complement_is_in_the_top_three_in_the_size_of_the_cart(recommender, gap_share):
    for sku, variant in VARIANTS.items():
        if complement := COMPLEMENTS.get(variant.product):
            threshold = gap_share and PRODUCTS[variant.product].price + gap_share * PRODUCTS[complement].price
            offers = request_bundle(recommender, sku, threshold=threshold).items
            assert complement in get_products(offers[:3]), sku
            if variant.size:
                assert {VARIANTS[offer.item_id].size for offer in offers} <= {variant.size, None}, sku


def test_a_new_size_gets_the_list_of_its_siblings_without_any_order(recommender):
    expected = request_bundle(recommender, get_sku("Wool Blazer", "M")).items
    for item_id, product_id in (("blazer", "Wool Blazer"), ("trousers", "Wool Trousers")):
        update_item(recommender, item_id, product_id=product_id, options={"size": "XXL"}, price=95)
    offers = request_bundle(recommender, "blazer").items
    assert offers[0].item_id == "trousers"
    assert [(offer.product_id, offer.score) for offer in offers] == [
        (offer.product_id, offer.score) for offer in expected
    ]
    assert not recommender.state.generator.needs_pooling


def test_a_reason_names_the_product_and_counts_its_orders(recommender):
    products_by_order = fashion_shop.generate_lines().group_by("order_id").agg("product_id")["product_id"].to_list()
    order_count = sum({"Wool Blazer", "Wool Trousers"} <= set(products) for products in products_by_order)
    offer = request_bundle(recommender, get_sku("Wool Blazer", "M")).items[0]
    assert (offer.product_id, offer.currency) == ("Wool Trousers", "USD")
    assert offer.reason == f"bought with Wool Blazer in {order_count} orders"


def test_a_release_has_one_vector_for_each_product():
    item_ids = train_release("release by product").model.tables["embedded_items"]["item_id"]
    assert sorted(VARIANTS[item_id].product for item_id in item_ids if item_id in VARIANTS) == sorted(PRODUCTS)
