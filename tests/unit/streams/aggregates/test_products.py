"""Products, offer details and rules, from events and item updates to the catalog."""

import random

import polars as pl
import pytest

from streams.aggregates.catalog import CatalogMerger, merge_catalog
from streams.aggregates.overrides import (
    count_item_outcomes,
    decode_item_fields,
    decode_rules,
    decode_topic_records,
    encode_item_updates,
    encode_rule,
    encode_topic_key,
    merge_overrides,
)
from streams.schema.items import ItemUpdate
from streams.schema.tables import LINE_SCHEMA
from tests.support.shops import build_snapshot, load_local_snapshot, make_order, open_ingest_client


def make_line(item_id, title, variant_title=None, product_id=None, merchant=None):
    line = {"item_id": item_id, "quantity": 1, "title": title, "merchant": merchant}
    return line | {"product_id": product_id, "variant_title": variant_title}


def build_line_table(lines, first_number=0):
    """Each line is its own order, and a later one is newer."""
    rows = [
        line | {"order_id": str(number), "time": number, "month": 1} for number, line in enumerate(lines, first_number)
    ]
    return pl.DataFrame(rows, {**LINE_SCHEMA, "order_id": pl.String, "time": pl.Int64, "month": pl.Int32})


def get_product_ids(catalog):
    return dict(catalog["item_id", "product_id"].iter_rows())


def build_item_row(*updates):
    return merge_catalog([], encode_item_updates(updates)).build_catalog().row(0, named=True)


SMALL, MEDIUM = make_line("s", "Tee - S", "S"), make_line("m", "Tee - M", "M")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([SMALL, MEDIUM], {"s": "Tee", "m": "Tee"}),
        ([SMALL, MEDIUM | {"product_id": "7"}, MEDIUM], {"s": "7", "m": "7"}),
        (
            [SMALL, MEDIUM | {"product_id": "7"}, make_line("l", "Tee - L", "L", "8")],
            {"s": "Tee", "m": "7", "l": "8"},
        ),
        ([SMALL | {"merchant": "A"}, MEDIUM | {"merchant": "B"}], {"s": "Tee (A)", "m": "Tee (B)"}),
        ([SMALL | {"merchant": "Tee"}, MEDIUM | {"merchant": "Tee"}], {"s": None, "m": None}),
        ([SMALL, SMALL | {"item_id": "s2"}], {"s": None, "s2": None}),
        ([make_line("a", "Tee"), make_line("b", "Tee")], {"a": None, "b": None}),
        ([make_line("s", "Tee - S"), make_line("m", "Tee", "M")], {"s": None, "m": None}),
    ],
    ids=[
        "by name",
        "a sibling's id",
        "two ids",
        "two merchants",
        "a brand prefix",
        "equal variants",
        "equal titles",
        "no variant suffix",
    ],
)
def test_products_are_resolved_from_siblings(lines, expected):
    assert get_product_ids(merge_catalog([build_line_table(lines)], {}).build_catalog()) == expected


def test_live_changes_report_every_regrouped_item():
    rng, merger, orders, live = random.Random(0), CatalogMerger(spare_count=64), {}, {}
    for _ in range(40):
        number, size = rng.randrange(8), rng.choice("SML")
        name, product_id = rng.choice(["Tee", "Tee", "Cap"]), rng.choice([None, None, None, "7", "8"])
        lines = [make_line(rng.choice("abcd"), f"{name} - {size}", size, product_id)] * (rng.random() < 0.8)
        orders[number] = build_line_table(lines, number)
        changes = merger.replace_orders(pl.Series([str(number)]), orders[number])
        assert set(changes.described_items) <= set(changes.items)
        live |= get_product_ids(merger.build_rows(changes.described_items))
        expected = get_product_ids(merge_catalog([pl.concat(orders.values())], {}).build_catalog())
        assert {item_id: live[item_id] for item_id in expected} == expected


def test_item_updates_regroup_stored_orders():
    orders = [make_order("1", *({"item_id": item_id, "product_id": 7} for item_id in "abc"))]
    updates = [ItemUpdate("b", product_id="other"), ItemUpdate("c", product_id="")]
    assert get_product_ids(build_snapshot(orders, items=updates).catalog) == {"a": "7", "b": "other", "c": None}


def test_offer_details_are_set_and_unset():
    fields = {
        "product_id": "p",
        "variant_title": "M",
        "url": "https://shop.example/a",
        "image_url": "http://shop.example/a.png",
    }
    update = ItemUpdate("a", **fields, options={"size": 42, "color": "Blue"}, brand=3, cost=1.25)
    expected = fields | {"options": '{"color":"Blue","size":"42"}', "brand": "3", "cost": 12_500}
    assert expected.items() <= build_item_row(update).items()
    assert dict.fromkeys(expected).items() <= build_item_row(update, ItemUpdate("a", unset=list(expected))).items()


def test_regional_availability_is_independent_for_each_region():
    updates = [ItemUpdate("a", available=False, region=region) for region in ("Paris, TX", 7, "N", "S")]
    row = build_item_row(*updates)
    assert (row["available"], row["unavailable_regions"]) == (True, ["7", "N", "Paris, TX", "S"])
    assert count_item_outcomes({}, encode_item_updates(updates)) == {"changed": 1}
    updates += [ItemUpdate("a", available=True, region="N"), ItemUpdate("a", unset=["available"], region="S")]
    assert build_item_row(*updates)["unavailable_regions"] == ["7", "Paris, TX"]


def test_rules_are_durable_and_are_not_items(tmp_path):
    with open_ingest_client(tmp_path) as (client, _):
        client.write_rule("a,b", {"action": "block"})
        client.write_rule("old", {"action": "pin"})
        client.write_rule("old", None)
    overrides = load_local_snapshot(tmp_path).overrides
    assert decode_rules(overrides) == {"a,b": {"action": "block"}, "old": None}
    assert decode_item_fields(overrides) == {}


def test_a_redelivered_topic_record_does_not_restore_a_deleted_rule():
    writes, stored = [encode_rule("r", {"action": "block"}), encode_rule("r", None)], {}
    records = {encode_topic_key(key, value): value for write in reversed(writes) for key, value in write.items()}
    merge_overrides(stored, decode_topic_records(records))
    assert decode_rules(stored) == {"r": None}
