import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from streams.importer.parsers.times import find_date_order_examples, parse_times


def parse_texts(*texts, date_order="dmy", zone="UTC"):
    return parse_times(pl.Series(texts, dtype=pl.String), date_order, zone).to_list()


def test_time_formats_parse_to_same_timestamp():
    texts = [
        *["2026-04-03T19:27:43Z", "2026-04-03 19:27:43", "2026-04-03T19:27:43.000", "2026-04-03 19:27:43 UTC"],
        *["2026-04-04 00:27:43 +0500", "2026-04-04T00:57:43+05:30", "2026-04-03 16:27:43-03", "2026/4/3 19:27:43"],
        *["03/04/2026 19:27:43", "3.4.26 19:27:43", "3 Apr 2026 7:27:43 PM", "April 3rd, 2026 at 7:27:43 p.m."],
        *["Fri, 03 Apr 2026 19:27:43 GMT", "03-APR-26 19:27:43", "Apr 3, 2026 12:27:43 PM PDT", "20260403192743"],
        *["2026年4月3日 19:27:43", "1775244463", "1775244463000", "46115.8109143519", "2026-04-03 21:27:43 GMT+2"],
        *["Fri Apr 03 2026 21:27:43 GMT+0200 (Central European Summer Time)", "Fri Apr  3 19:27:43 UTC 2026"],
        *["03APR2026:19:27:43", "26年4月3日 19:27:43", "2026년 4월 3일 19:27:43", "20260403 19:27:43"],
    ]
    assert dict(zip(texts, parse_texts(*texts), strict=True)) == dict.fromkeys(
        texts, datetime(2026, 4, 3, 19, 27, 43, tzinfo=UTC)
    )


def test_date_only_and_twelve_am_are_midnight():
    midnight = datetime(2026, 4, 3, tzinfo=UTC)
    assert (
        parse_texts("2026-04-03", "20260403", "46115", "4/3/2026", "4/3/26 12:00 AM", date_order="mdy")
        == [midnight] * 5
    )
    assert parse_texts("26/04/03", date_order="ymd") == [midnight]


def test_invalid_time_is_null():
    texts = ["", "soon", "2026-02-30", "31/04/2026", "2026-13-01", "3 Foo 2026", "2026-04-03 25:00", "12", "2026-04"]
    texts += ["3/4/2026 13:00 PM", "10:00:00", "2026-04-03 10:00 CST", "9" * 40, "٣/٤/٢٠٢٦", None]
    assert parse_texts(*texts) == [None] * len(texts)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe"])
def test_local_times_match_zoneinfo_across_dst_transitions(zone):
    rng = random.Random(1)
    times = [datetime(2018, 1, 1) + timedelta(minutes=30 * rng.randrange(17_520)) for _ in range(200)]
    days = [datetime(2018, *day) for day in [(3, 25), (10, 28), (11, 4), (2, 17), (4, 1), (10, 7)]]
    times += [day + timedelta(minutes=15 * step) for day in days for step in range(96)]
    expected = [time.replace(tzinfo=ZoneInfo(zone)).astimezone(UTC) for time in times]
    assert parse_texts(*(f"{time:%d.%m.%Y %H:%M}" for time in times), zone=zone) == expected
    assert parse_texts(*(time.isoformat() for time in times), zone=zone) == expected
    assert parse_times(pl.Series(times), "dmy", zone).to_list() == expected


def test_date_order_examples_are_classified():
    assert find_date_order_examples(pl.Series(["01/02/2026", "13/02/2026"])) == {
        "dmy": "13/02/2026",
        "either": "01/02/2026",
    }
    assert find_date_order_examples(pl.Series(["2/13/26 10:00"])) == {"mdy": "2/13/26 10:00"}
    assert find_date_order_examples(pl.Series(["01/01/2026", "2026-01-02", "1 Feb 2026", "45/45/2026"])) == {}


@pytest.mark.parametrize("text", ["Fri, 3/4/2026", "３/４/２０２６", "3,4,2026", "3/4/6", "3rd 4 2026"])
def test_date_valid_in_both_orders_is_ambiguous(text):
    assert parse_texts(text, date_order="dmy") != parse_texts(text, date_order="mdy")
    assert find_date_order_examples(pl.Series([text])) == {"either": text}
