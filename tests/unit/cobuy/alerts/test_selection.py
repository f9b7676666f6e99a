import polars as pl

from cobuy.alerts.alert import AlertItem, AlertRegion, compute_alert_id
from cobuy.alerts.candidates import find_candidates
from cobuy.alerts.selection import select_alerts
from cobuy.config.alerts import AlertConfig
from tests.support.alerts import generate_monthly_orders, generate_surge_orders, make_line
from tests.support.shops import build_snapshot, make_order

LINES = [
    make_line("shirt", "linen", "summer", category="Shirts", quantity=2),
    make_line("dress", "linen", "summer", category="Dresses", quantity=9),
    make_line("scarf", "silk", "dresses", category="Scarves"),
    make_line("sock", "wool"),
    make_line("sheet", "linen", merchant="bolt"),
    make_line("rug", "jute", merchant=None),
]
SHOP = build_snapshot([make_order("1", *LINES, time="2020-03-02T10:00:00Z")])


def make_forecast(month="2020-03", **scores):
    metrics = {"recent_units": 11.0, "last_year_units": 3.0, "compared_with": "2019-03"}
    return pl.DataFrame(
        {"month": month, "community": "women", "tag": scores.keys(), "score": scores.values()} | metrics
    )


def compute_alerts(trends, shop=SHOP, demand=None, raised=(), cap=5):
    return select_alerts(find_candidates(shop, trends, AlertConfig()), shop, demand, raised, cap)


def list_merchant_tags(alerts):
    return [(alert.merchant, alert.tag) for alert in alerts]


def test_each_merchant_gets_their_own_items_best_sellers_first():
    acme, bolt = compute_alerts(make_forecast(linen=0.87))
    assert acme.items == [AlertItem("dress", "The dress"), AlertItem("shirt", "The shirt")]
    assert (bolt.merchant, bolt.items) == ("bolt", [AlertItem("sheet", "The sheet")])
    assert (acme.probability, acme.recent_units, acme.last_year_units) == (0.87, 11, 3)
    assert acme.headline == '"linen" is likely to trend among women in 2020-03 (87%)'
    assert acme.id == compute_alert_id("trend", "2020-03", "women", "linen", "acme") != bolt.id


def test_the_cap_keeps_each_merchants_likeliest():
    alerts = compute_alerts(make_forecast(silk=0.9, wool=0.8, linen=0.7, jute=0.6), cap=2)
    assert list_merchant_tags(alerts) == [("acme", "silk"), ("acme", "wool"), ("bolt", "linen"), (None, "jute")]


def test_a_rerun_repeats_nothing_and_counts_what_was_raised_towards_the_cap():
    first = compute_alerts(make_forecast(silk=0.9, jute=0.6), cap=2)
    second = compute_alerts(make_forecast(wool=0.95, silk=0.9, linen=0.8, jute=0.7), raised=first, cap=2)
    assert list_merchant_tags(second) == [("acme", "wool"), ("bolt", "linen")]


def test_the_cap_resets_each_month():
    march = compute_alerts(make_forecast(silk=0.9), cap=1)
    assert list_merchant_tags(compute_alerts(make_forecast("2020-04", silk=0.9), raised=march, cap=1)) == [
        ("acme", "silk")
    ]


def test_tags_of_the_same_items_make_one_alert():
    assert list_merchant_tags(compute_alerts(make_forecast(summer=0.9, linen=0.8))) == [
        ("acme", "summer"),
        ("bolt", "linen"),
    ]


def test_an_unlikely_tag_and_a_month_that_is_over_raise_nothing():
    assert compute_alerts(make_forecast(linen=0.4)) == compute_alerts(make_forecast("2020-02", linen=0.9)) == []


def test_a_forecast_for_a_tag_of_only_non_merchandise_raises_nothing():
    shop = build_snapshot([make_order("1", *LINES, {"item_id": "S", "title": "Shipping"}, time="2020-03-02")])
    assert compute_alerts(make_forecast(shipping=0.9), shop) == []


def test_a_surge_is_compared_with_last_year_without_non_merchandise():
    gift_card = make_line("card", "linen") | {"title": "Gift card", "quantity": 7}
    orders = [make_order("card", gift_card, time="2019-03-02", community="women"), *generate_surge_orders()]
    for month in ("2019-03", "2019-12", "2020-01"):
        orders += generate_monthly_orders(month, wool=10, linen=2)
    (surge,) = compute_alerts(None, build_snapshot(orders))
    assert (surge.compared_with, surge.last_year_units) == ("2019-03", 2)


def test_an_alert_names_the_regions_with_most_demand_in_the_category():
    units = {"north": 5.0, "south": 30.0, "east": 1.0, "west": 20.0, "unknown": 99.0}
    demand = pl.DataFrame({"month": "2020-03", "region": units.keys(), "category": "Dresses", "units": units.values()})
    by_item, by_name, unmatched = compute_alerts(make_forecast(summer=0.9, dresses=0.8, wool=0.7), demand=demand)
    assert by_item.regions == by_name.regions == [AlertRegion(name, units[name]) for name in ("south", "west", "north")]
    assert unmatched.regions == []
    assert compute_alerts(make_forecast("2020-04", summer=0.9), demand=demand)[0].regions == []


def test_a_surge_needs_no_release_and_says_which_month_it_is_compared_with():
    (surge,) = compute_alerts(None, build_snapshot(generate_surge_orders()))
    assert surge.headline == '"linen" is surging among women: it is in 40% of their orders in 2020-03, up from 2%'
    assert (surge.kind, surge.recent_units, surge.last_year_units, surge.compared_with) == ("surge", 40, 4, "2020-02")
