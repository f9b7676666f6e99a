import polars as pl
import pytest

from models.demand.items import forecast_item_demand
from streams.common.errors import InsufficientDataError
from tests.support.shops import build_snapshot, make_order

DEMAND = pl.DataFrame(
    [("2026-04", region, "hats", 1_000.0, 800.0, 1_200.0) for region in ("north", "south")],
    ["month", "region", "category", "units", "low", "high"],
    orient="row",
)


def make_hat_orders(item_id, region, order_count, months=(1, 2, 3)):
    line = {"item_id": item_id, "category": "hats"}
    return [
        make_order(f"{item_id}/{region}/{month}/{index}", line, region=region, time=f"2026-0{month}-01T10:00:00Z")
        for month in months
        for index in range(order_count)
    ]


CAP_ORDERS = make_hat_orders("cap", "north", 40) + make_hat_orders("cap", "south", 160)


def test_item_gets_the_share_of_the_category_in_each_region():
    snapshot = build_snapshot(
        CAP_ORDERS + make_hat_orders("beanie", "north", 160) + make_hat_orders("beanie", "south", 40)
    )
    table = forecast_item_demand(snapshot, DEMAND, "beanie")
    assert table.columns == ["month", "region", "item_id", "units", "low", "high"]
    assert table["units"].to_list() == pytest.approx([800, 200], abs=12)


def test_new_item_share_uses_only_the_months_since_launch():
    snapshot = build_snapshot(
        CAP_ORDERS + make_hat_orders("beret", "north", 40, [3]) + make_hat_orders("beret", "south", 160, [3])
    )
    assert forecast_item_demand(snapshot, DEMAND, "beret")["units"].to_list() == pytest.approx([500, 500])


def test_only_item_of_a_category_gets_the_category_forecast():
    assert forecast_item_demand(build_snapshot(CAP_ORDERS), DEMAND, "cap").row(0)[3:] == pytest.approx(
        (1_000, 800, 1_200), rel=0.01
    )


@pytest.mark.parametrize("item_id", ["typo", "beret"])
def test_item_without_sales_in_a_complete_month_raises_and_suggests_listings(item_id):
    with pytest.raises(InsufficientDataError, match="cobuy listings"):
        forecast_item_demand(build_snapshot(CAP_ORDERS + make_hat_orders("beret", "north", 5, [4])), DEMAND, item_id)
