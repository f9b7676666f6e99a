import random
from itertools import chain
from statistics import median_low

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streams.aggregates.catalog import CatalogMerger
from streams.aggregates.tags import derive_tags, extract_tags, fill_missing_tags
from streams.common.limits import MONEY_SCALE
from streams.schema.tables import LINE_SCHEMA
from tests.support.shops import (
    build_snapshot,
    make_order,
)


def make_sale(order_id, day, currency=None, **fields):
    return make_order(order_id, {"item_id": "a", **fields}, time=f"2026-03-{day:02}", currency=currency)


def get_only_item(orders, **options):
    return build_snapshot(orders, **options).catalog.row(0, named=True)


def test_the_newest_line_describes_an_item_and_a_price_of_zero_is_no_price():
    item = get_only_item(
        [make_sale("2", 2, title="New", price=0), make_sale("1", 1, title="Old", price=4.1, category="mugs")]
    )
    assert (item["title"], item["category"], item["price"]) == ("New", "mugs", 41 * MONEY_SCALE // 10)


def test_updates_override_lines_field_by_field():
    updates = [{"item_id": "a", "price": 7, "available": False}, {"item_id": "a", "title": "Set"}]
    item = get_only_item([make_sale("1", 1, title="Paid", price=4, category="mugs")], items=updates)
    assert (item["title"], item["category"], item["price"], item["available"]) == (
        "Set",
        "mugs",
        7 * MONEY_SCALE,
        False,
    )


def make_sales(*groups):
    """Return one order per day from groups of (currency, prices)."""
    sales = [(currency, price) for currency, prices in groups for price in prices]
    return [make_sale(str(day), day, currency, price=price) for day, (currency, price) in enumerate(sales, 1)]


@pytest.mark.parametrize(
    ("prices", "expected"),
    [([6], 6), ([6, 600], 6), ([600, 6], 6), ([6, 6, 600], 6), ([6, 6, 0.01], 6), ([6, 6, 6, 8], 6), ([6, 6, 8, 8], 8)],
)
def test_the_price_is_the_median_of_the_last_three_orders(prices, expected):
    assert get_only_item(make_sales((None, prices)))["price"] == expected * MONEY_SCALE


def test_an_order_has_one_price_for_an_item_however_many_lines():
    typos = make_order("typos", *5 * [{"item_id": "a", "price": 600}], time="2026-03-20")
    assert get_only_item([*make_sales((None, [6, 6])), typos])["price"] == 6 * MONEY_SCALE
    coupon = make_order("coupon", {"item_id": "a", "price": 6}, {"item_id": "a", "price": 0.01})
    assert get_only_item([coupon])["price"] == 6 * MONEY_SCALE


@pytest.mark.parametrize(
    ("groups", "currency", "price"),
    [
        ([("EUR", [5] * 12), ("JPY", [800] * 11)], "EUR", 5),
        ([(None, [5] * 12), ("JPY", [800] * 9)], None, 5),
        ([(None, [5] * 20), ("USD", [6] * 10)], "USD", 6),
        ([(None, [5] * 2), ("USD", [6] * 2)], "USD", 6),
        ([(None, [5] * 15), ("USD", [6] * 10), ("JPY", [800] * 3)], "USD", 6),
        ([(None, [None] * 12), ("USD", [6])], None, 6),
        ([("EUR", [None] * 12), ("JPY", [800])], "EUR", None),
    ],
)
def test_a_named_currency_needs_ten_orders_to_replace_prices(groups, currency, price):
    snapshot = build_snapshot(make_sales(*groups))
    assert (snapshot.currency, snapshot.catalog["price"].item()) == (currency, price and price * MONEY_SCALE)


def test_one_large_order_does_not_select_the_currency():
    large = make_order("large", *({"item_id": n, "price": 800} for n in range(30)), currency="JPY")
    assert build_snapshot([*make_sales(("EUR", [5, 5])), large]).currency == "EUR"


def test_always_free_needs_a_price_of_zero_on_every_line_in_a_shop_with_prices():
    prices = {"gift": [0, 0], "unpriced": [None, None], "mixed": [0, None], "promoted": [3, 0]}
    orders = [make_order(n, *({"item_id": key, "price": row[n]} for key, row in prices.items())) for n in (0, 1)]
    assert build_snapshot(orders).catalog.filter("always_free")["item_id"].to_list() == ["gift"]
    assert not build_snapshot(orders, items=[{"item_id": "gift", "price": 2}]).catalog["always_free"].any()
    assert not get_only_item(make_sales((None, [0, 0])))["always_free"]


def test_given_tags_are_kept_verbatim_alongside_derived_ones():
    lines = [
        {"item_id": "a", "tags": ["Pure Linen"]},
        {"item_id": "b", "title": "The Mug"},
        {"item_id": "c", "tags": []},
    ]
    assert build_snapshot([make_order("1", *lines)]).read_totals("community_tag")["tag"].to_list() == [
        "Pure Linen",
        "mug",
    ]


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("Set of 3 LINEN shirts, XL 500ml", ["set", "linen", "shirts"]),
        ("Große Tasse für Kaffee", ["grosse", "tasse", "kaffee"]),
        ("Платье из льна 42", ["платье", "льна"]),
        ("सूती कुर्ता", ["सूती", "कुर्ता"]),
        ("亚麻衬衫", ["亚麻", "麻衬", "衬衫"]),
    ],
)
def test_tags_are_extracted_in_any_script(text, tags):
    assert extract_tags(text) == tags


@given(st.none() | st.text(max_size=12), st.none() | st.text(max_size=12))
@settings(max_examples=25)
def test_scalar_and_column_tag_derivation_agree(title, category):
    row = pl.DataFrame([{"title": title, "category": category}], LINE_SCHEMA)
    assert fill_missing_tags(row)["tags"].to_list() == [derive_tags(title, category)]


def generate_order(rng, order_id):
    """Return the lines of an order, with returns, tied times, repeated items and missing fields."""
    header = {"order_id": order_id, "time": rng.randrange(20), "month": 1}
    return [
        {
            **header,
            "item_id": f"i{rng.randrange(3)}",
            "quantity": rng.choice([1, 1, -1]),
            "price": rng.choice([None, rng.randrange(1, 99)]),
            "title": rng.choice([None, None, f"title {rng.random()}"]),
            "tags": rng.choice([None, None, [], [f'"tag}} {rng.random()}']]),
        }
        for _ in range(rng.randrange(4))
    ]


def to_table(lines):
    return pl.DataFrame(lines, {**LINE_SCHEMA, "order_id": pl.String, "time": pl.Int64, "month": pl.Int32})


def replay_lines(lines):
    """Return the title, tags and price of each item, by a plain reading of the rule."""
    items = {}
    for line in sorted(lines, key=lambda line: (line["time"], int(line["order_id"]))):
        if line["quantity"] > 0:
            item = items.setdefault(line["item_id"], {"title": None, "tags": None, "prices": {}})
            item |= {name: line[name] for name in ("title", "tags") if line[name] is not None}
            if line["price"]:
                item["prices"][line["order_id"]] = max(line["price"], item["prices"].get(line["order_id"], 0))
    return {
        item_id: (item["title"], item["tags"], median_low([*item["prices"].values()][-3:] or [None]))
        for item_id, item in items.items()
    }


def read_rows(merger):
    return {row[0]: row[1:] for row in merger.build_catalog()["item_id", "title", "tags", "price"].iter_rows()}


@pytest.mark.parametrize("spare_count", [0, 2, 64])
def test_incremental_merge_equals_batch_merge_and_a_plain_replay(spare_count):
    rng, orders, merger, rows, exact_count = random.Random(spare_count), {}, CatalogMerger(spare_count), {}, 0
    for _ in range(50):
        changes = {order_id: generate_order(rng, order_id) for order_id in map(str, rng.sample(range(60), 3))}
        orders |= changes
        items = merger.replace_orders(pl.Series(list(changes)), to_table([*chain(*changes.values())])).items
        rows |= {
            row[0]: row[1:]
            for row in merger.build_rows(items)["item_id", "title", "tags", "price", "last_month"].rows()
        }
        if merger.is_exact:
            exact_count += 1
            assert {key: row[:3] for key, row in rows.items() if row[3]} == replay_lines(chain(*orders.values()))
    assert exact_count >= (50 if spare_count == 64 else 5)
    batch_merger = CatalogMerger(spare_count)
    batch_merger.add_lines([to_table([*chain(*orders.values())])])
    assert read_rows(batch_merger) == replay_lines(chain(*orders.values()))
