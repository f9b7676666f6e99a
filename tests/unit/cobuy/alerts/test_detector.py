"""When alerts may be raised. By default, each check here is 30 seconds after the previous one."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from cobuy.alerts import detector as detector_module
from cobuy.alerts.detector import detect_alerts
from cobuy.config.settings import load_settings
from cobuy.runtime.shop import ShopContext
from tests.support.alerts import generate_monthly_orders, generate_surge_orders
from tests.support.shops import encode_events, make_order, open_ingest_client


class DetectorDriver:
    def __init__(self, data_directory):
        self.data_directory, self.state = data_directory, None

    def check_after(self, orders=(), seconds=30):
        with open_ingest_client(self.data_directory) as (client, _):
            assert client.write_orders(encode_events(orders), "test") == []
        state = self.state
        previous = state and replace(
            state,
            **{
                name: getattr(state, name) - seconds
                for name in ("check_time", "last_import_time", "full_check_deadline")
            },
        )
        self.state, alerts = detect_alerts(ShopContext(load_settings(data=self.data_directory)), previous, [])
        return [(alert.month, alert.tag) for alert in alerts]


@pytest.fixture
def detector(tmp_path):
    return DetectorDriver(tmp_path)


def test_an_import_with_pauses_raises_nothing_for_the_months_that_it_passes(detector):
    assert detector.check_after() == detector.check_after() == []
    assert (
        detector.check_after(generate_surge_orders())
        == detector.check_after()
        == detector.check_after(seconds=120)
        == []
    )
    assert (
        detector.check_after(generate_monthly_orders("2020-04", wool=30, silk=30, linen=8, jute=40))
        == detector.check_after()
        == []
    )
    assert detector.check_after(seconds=300) == [("2020-04", "jute")]


def test_an_import_that_reaches_the_present_needs_no_quiet_time(detector):
    today = datetime.now(UTC)
    before, now = f"{today.replace(day=1) - timedelta(days=1):%Y-%m}", f"{today:%Y-%m}"
    orders = [event | {"time": min(event["time"], today.isoformat())} for event in generate_surge_orders(before, now)]
    assert detector.check_after() == detector.check_after(orders) == []
    assert detector.check_after() == [(now, "linen")]


def test_a_replay_at_a_normal_order_rate_raises_alerts_as_it_goes(detector):
    assert (
        detector.check_after(
            generate_monthly_orders("2020-02", wool=200, linen=4) + generate_monthly_orders("2020-03", wool=60)
        )
        == []
    )
    assert detector.check_after(generate_monthly_orders("2020-03", linen=40)) == [("2020-03", "linen")]


def test_a_burst_of_orders_within_an_old_month_is_an_import(detector):
    detector.check_after(generate_surge_orders())
    assert detector.check_after(generate_monthly_orders("2020-03", linen=400), seconds=1) == []


def test_nothing_is_raised_while_earlier_months_fill_up(detector):
    detector.check_after(generate_surge_orders())
    assert detector.check_after(generate_monthly_orders("2020-01", wool=50)) == []


def generate_baseline_orders():
    return generate_monthly_orders("2020-02", wool=100, silk=100) + generate_monthly_orders("2020-03", wool=30, silk=30)


def generate_burst_orders(tag, count=30):
    line = {"item_id": f"{tag} shirt", "tags": [tag]}
    return [make_order(f"burst-{n}", line, time=f"2020-03-05T11:{n % 30:02}Z", community="women") for n in range(count)]


def test_burst_raises_no_alert_and_does_not_suppress_later_surge(detector):
    detector.check_after(generate_baseline_orders())
    assert detector.check_after(generate_burst_orders("linen")) == []
    assert ("surge", "2020-03", "women", "linen") in detector.state.candidate_keys
    assert detector.check_after(generate_monthly_orders("2020-03", linen=40), seconds=3_600) == [("2020-03", "linen")]


def test_a_burst_does_not_hide_a_surge_of_another_tag(detector):
    detector.check_after(generate_baseline_orders() + generate_monthly_orders("2020-02", linen=10))
    orders = generate_burst_orders("wool", 900) + generate_monthly_orders("2020-03", linen=30)
    assert detector.check_after(orders) == [("2020-03", "linen")]


def test_a_new_fee_raises_no_alert_for_goods_with_the_same_tag(detector):
    boxes = make_order("boxes", {"item_id": "B", "title": "Shipping boxes"}, time="2020-03-01")
    detector.check_after([*generate_baseline_orders(), boxes])
    fee = {"item_id": "P", "title": "Shipping protection"}
    orders = [order | {"lines": [*order["lines"], fee]} for order in generate_monthly_orders("2020-03", wool=30)]
    assert detector.check_after([order | {"order_id": f"new-{n}"} for n, order in enumerate(orders)]) == []
    assert ("surge", "2020-03", "women", "shipping") in detector.state.candidate_keys


def test_full_check_requires_new_key_or_change_after_deadline(detector, monkeypatch):
    calls, find_candidates = [], detector_module.find_candidates
    monkeypatch.setattr(detector_module, "find_candidates", lambda *args: calls.append(args) or find_candidates(*args))
    detector.check_after(generate_baseline_orders())
    detector.check_after()
    detector.check_after(seconds=3_600)
    assert len(calls) == 1
    detector.check_after(generate_monthly_orders("2020-03", wool=31))
    detector.check_after(generate_monthly_orders("2020-03", wool=32))
    assert len(calls) == 2
