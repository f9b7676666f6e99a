from functools import cache

from hypothesis import given
from hypothesis import strategies as st

from tests.support.recommenders import build_trained_recommender, get_offered_ids, request_bundle, update_item
from tests.support.synthetic_shop import BRANDS, COURSES, MEAL_COUNT, build_line, format_item_id

LINES = [build_line(meal, course, brand) for meal in range(MEAL_COUNT) for course in COURSES for brand in BRANDS]
UNSOLD = {"item_id": "unsold", "category": "side", "tags": ["rare"], "merchant": "merchant 9", "price": 3.0}
UNPRICED = {"item_id": "unpriced", "category": "side", "tags": ["rare"], "merchant": "merchant 9", "price": None}
ITEMS = {line["item_id"]: line for line in [*LINES, UNSOLD, UNPRICED]}
SOLD_OUT_IDS = set(list(ITEMS)[::7]) - {"unsold", "unpriced"}


@cache
def get_shared_recommender():
    recommender = build_trained_recommender()
    update_item(recommender, **UNSOLD)
    update_item(recommender, **UNPRICED)
    for item_id in SOLD_OUT_IDS:
        update_item(recommender, item_id, available=False)
    return recommender


def sample_lists(values):
    return st.lists(st.sampled_from(list(values)), min_size=1, max_size=3)


FILTERS = {
    "categories": sample_lists([*COURSES, "unknown"]),
    "tags": sample_lists(["acme", *(build_line(meal, "main", "acme")["tags"][1] for meal in (1, 2)), "rare"]),
    "merchants": sample_lists(["merchant 0", "merchant 3", "merchant 9"]),
    "min_price": st.sampled_from([0, 3.0, 9.9]),
    "max_price": st.sampled_from([0.7, 3.0, 50]),
    "exclude": sample_lists(ITEMS),
    "new_categories_only": st.booleans(),
}


def is_eligible(item, cart, filters):
    price, cart_categories = item["price"], {ITEMS[item_id]["category"] for item_id in cart}
    return (
        item["item_id"] not in {*cart, *SOLD_OUT_IDS, *filters.get("exclude", ())}
        and item["category"] in filters.get("categories", COURSES)
        and item["merchant"] in filters.get("merchants", [item["merchant"]])
        and bool(set(item["tags"]) & set(filters.get("tags", item["tags"])))
        and ("min_price" not in filters or (price is not None and price >= filters["min_price"]))
        and ("max_price" not in filters or (price is not None and price <= filters["max_price"]))
        and not (filters.get("new_categories_only") and item["category"] in cart_categories)
    )


@given(sample_lists(ITEMS), st.fixed_dictionaries({}, optional=FILTERS), st.sampled_from([1, 10, 200]))
def test_a_list_has_only_eligible_items_and_as_many_as_the_limit_allows(cart, filters, limit):
    eligible_ids = {item_id for item_id, item in ITEMS.items() if is_eligible(item, cart, filters)}
    offers = request_bundle(get_shared_recommender(), *cart, limit=limit, **filters).items
    assert {offer.item_id for offer in offers} <= eligible_ids
    assert len({offer.item_id for offer in offers}) == len(offers) == min(limit, len(eligible_ids))
    assert [offer.score for offer in offers] == sorted((offer.score for offer in offers), reverse=True)


def test_a_narrow_filter_still_ranks_related_items_first():
    item_id = format_item_id(1, "main")
    offered_ids = get_offered_ids(get_shared_recommender(), item_id, categories=["sauce"], tags=["acme"])
    assert offered_ids[0] == format_item_id(1, "sauce")
