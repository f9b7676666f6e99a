import pytest

from streams.common.errors import DataError
from tests.support.imports import FIXTURE_DIRECTORY, run_import, write_file


def test_items_file_overrides_only_non_blank_cells(tmp_path):
    text = "SKU;Name;Price;In stock;pinned\n0012;;12,50 €;no;NA|12\nNEW;Teapot;;yes;\n12;;-1;;\nNA;;;maybe;\n"
    result = run_import(FIXTURE_DIRECTORY / "orders.csv", items=write_file(tmp_path, text))
    catalog = result.snapshot.catalog.select("item_id", "title", "price", "available", "pinned").rows()
    assert ("0012", "Linen shirt", 125_000, False, ["NA", "12"]) in catalog
    assert ("NEW", "Teapot", None, True, []) in catalog
    assert result.reasons == {4: 'price "-1" is negative', 5: 'available "maybe" is not true or false'}
    assert (result.summary.item_count, result.summary.row_count) == (2, 12)


@pytest.mark.parametrize(
    "text", ["region,latitude,longitude\nNA,-22.559,17.083\nX,95.125,1\n", "State;Lat;Lng\nNA;-22,559;17,083\nX;95;1"]
)
def test_coordinates_have_no_thousands_separator(tmp_path, text):
    result = run_import(regions=write_file(tmp_path, text))
    assert result.snapshot.regions.rows() == [("NA", -22.559, 17.083)]
    assert "is not within ±90" in result.reasons[3]


def test_column_overrides_apply_to_both_item_and_order_tables(tmp_path):
    orders = write_file(tmp_path, "Beleg,Date,Artikel\n1,2026-03-01,A")
    items = write_file(tmp_path, "ARTIKEL,Lager\nA,no", "items.csv")
    columns = {"order_id": "Beleg", "item_id": "Artikel", "available": "Lager"}
    assert run_import(orders, items=items, columns=columns).snapshot.catalog["available"].to_list() == [False]
    with pytest.raises(DataError, match=r'items\.csv: no column "Vorrat"'):
        run_import(orders, items=items, columns=columns | {"available": "Vorrat"})


def test_catalog_table_without_required_column_or_valid_row_raises(tmp_path):
    with pytest.raises(DataError, match="no longitude column among region, latitude"):
        run_import(regions=write_file(tmp_path, "region,latitude\nSP,1"))
    with pytest.raises(DataError, match=r"no valid row.*row 2: item_id is missing"):
        run_import(items=write_file(tmp_path, "item_id,price\n,1"))
