"""Products and offer details from tables, item files and Shopify."""

import json

import polars as pl
import pytest

from tests.support import fashion_shop
from tests.support.imports import run_import, write_file

TIME = "2026-03-01T10:00:00Z"


def get_products(result):
    return result.snapshot.catalog["item_id", "product_id", "variant_title"].rows()


def build_export(names):
    """Each of `names` is one line, whose SKU is its index."""
    rows = {"Name": "#1", "Id": "1", "Created at": TIME, "Lineitem quantity": 1, "Lineitem name": names}
    return pl.DataFrame(rows).with_columns(pl.row_index("Lineitem sku"))


@pytest.mark.parametrize(
    ("header", "columns", "expected"),
    [
        ("Product id,Note", {}, ("p", None)),
        ("Product id,SKU", {}, ("v", "p")),
        ("product_id,item_id", {}, ("v", "p")),
        ("product_id,variant_id", {}, ("p", None)),
        ("product_id,variant_id", {"item_id": "variant_id"}, ("v", "p")),
    ],
)
def test_a_product_id_column_is_the_item_unless_another_column_is(tmp_path, header, columns, expected):
    result = run_import(write_file(tmp_path, f"order_id,time,{header}\n1,{TIME},p,v"), columns=columns)
    assert result.get_lines("item_id", "product_id") == [expected]


def test_an_export_name_is_split_into_product_and_variant():
    expected = [
        ("Blazer", "M / Blue"),
        ("Shirt - Slim Fit", "M / Blue"),
        ("T-shirt", "X-Large"),
        ("Salt / Pepper Mill", "Large"),
        ("Onesie", "0 - 3 months / Off-white"),
        ("Socks - Wool", "Black / 39 - 42"),
        ("Jeans 501", "32"),
        ("Jeans - 501", "32"),
    ]
    names = [" - ".join(parts) for parts in expected]
    rows = get_products(run_import(build_export([*names, "Tote-bag"])))
    assert [row[1:] for row in rows] == [*expected, (None, None)]


def test_the_fashion_shop_export_gives_the_planted_products():
    result = run_import(fashion_shop.generate_export(300))
    merchandise = result.snapshot.catalog.filter(~pl.col("never_offer"))
    expected = fashion_shop.generate_lines(300).filter(~pl.col("item_id").is_in(list(fashion_shop.FEES)))
    columns = ["item_id", "product_id", "variant_title"]
    assert set(merchandise[columns].rows()) == set(expected[columns].rows())


def test_a_webhook_gives_its_product_id_to_the_exported_variants(tmp_path):
    line_items = [
        {"sku": "1", "quantity": 1, "title": "Tee - Slim", "variant_title": "M", "product_id": 77},
        {"sku": "8", "quantity": 1, "name": "Mug", "variant_title": "Default Title", "product_id": 88},
        {"sku": "9", "quantity": 1, "name": "Mug", "variant_title": None, "product_id": 99},
    ]
    webhook = write_file(tmp_path, json.dumps({"id": 2, "created_at": TIME, "line_items": line_items}), "order.json")
    assert get_products(run_import(build_export(["Tee - Slim - S", "Tee - Slim - M", "Tee - S"]), webhook)) == [
        ("0", "77", "S"),
        ("1", "77", "M"),
        ("2", "Tee", "S"),
        ("8", "88", None),
        ("9", "99", None),
    ]


def test_an_items_file_sets_offer_details(tmp_path):
    text = (
        "SKU,Product id,Options,URL,Image URL,Brand,Cost\n"
        "a,tee,size=M|color=Blue,https://shop.example/a,https://shop.example/a.png,Acme,4.50\n"
        "b,,,javascript:alert(1),,,\nc,,M,,,,\nd,,,,,,-1\n"
    )
    result = run_import(items=write_file(tmp_path, text))
    columns = ["item_id", "product_id", "options", "url", "image_url", "brand", "merchant", "cost"]
    urls = ("https://shop.example/a", "https://shop.example/a.png")
    expected = ("a", "tee", '{"color":"Blue","size":"M"}', *urls, "Acme", "Acme", 45_000)
    assert result.snapshot.catalog[columns].rows() == [expected]
    assert result.reasons[3] == 'url "javascript:alert(1)" is not an absolute http or https URL'
    assert result.reasons[4].startswith('options "M" is not like size=M|color=Blue')
    assert result.reasons[5] == 'cost "-1" is negative'


@pytest.mark.parametrize(("name", "method"), [("items.jsonl", "write_ndjson"), ("items.parquet", "write_parquet")])
def test_options_may_be_objects(tmp_path, name, method):
    items = pl.DataFrame({"item_id": list("abc"), "options": [{"size": "M", "fit": "Slim"}, {"size": "S"}, None]})
    getattr(items, method)(tmp_path / name)
    options = run_import(items=tmp_path / name).snapshot.catalog["options"].to_list()
    assert options == ['{"fit":"Slim","size":"M"}', '{"size":"S"}', None]


def test_an_items_file_sets_only_availability_by_region(tmp_path):
    text = "item_id,region,available,price,unset\na,N,no,,\na,S,no,,\na,S,,,available\na,,,2,\nb,N,no,3,\nb,N,,,\n"
    result = run_import(items=write_file(tmp_path, text))
    catalog = result.snapshot.catalog["item_id", "available", "price", "unavailable_regions"]
    assert catalog.rows() == [("a", True, 20_000, ["N"])]
    assert result.reasons[6].startswith('region "N" applies to available only, not to price')
    assert result.reasons[7].startswith('region "N" needs a value for available')
