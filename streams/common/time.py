"""Event time. A time is microseconds since 1970 in UTC, and a month is `year * 12 + month - 1`."""

import re
from datetime import datetime
from time import time_ns
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from streams.common.errors import ConfigError

if TYPE_CHECKING:
    import polars as pl

SECOND = 1_000_000
DAY = 86_400 * SECOND
WATERMARK_ORDER_COUNT, WATERMARK_QUANTILE = 100, 0.9
WATERMARK_DAY_COUNT = 3


def get_max_event_time() -> int:
    """Return the latest valid event time: a day past the wall clock, which allows for any error in a time zone."""
    return time_ns() // 1_000 + DAY


def compute_watermark(order_times: NDArray[np.int64]) -> int | None:
    """Return the current event time, or None if there are no orders. Only the newest `order_times` matter.

    It is the time of the newest order that is not an outlier. A time is confirmed when a tenth of the newest orders,
    or orders on `WATERMARK_DAY_COUNT` days, have reached it. An outlier is further past that time than the oldest of
    the newest orders is before it, so the tolerance is hours in a busy shop and months in a quiet one.
    """
    if not len(order_times):
        return None
    newest = np.partition(order_times, -min(WATERMARK_ORDER_COUNT, len(order_times)))[-WATERMARK_ORDER_COUNT:]
    confirmed_time = np.quantile(newest, WATERMARK_QUANTILE, method="lower")
    if len(days := np.unique(newest // DAY)) >= WATERMARK_DAY_COUNT:
        confirmed_time = max(confirmed_time, newest[newest // DAY == days[-WATERMARK_DAY_COUNT]].max())
    return int(newest[newest <= 2 * confirmed_time - newest.min()].max())


def to_datetime(time: int, time_zone: str = "UTC") -> datetime:
    return datetime.fromtimestamp(time / SECOND, ZoneInfo(time_zone))


def get_month(time: int, time_zone: str) -> int:
    local_time = to_datetime(time, time_zone)
    return local_time.year * 12 + local_time.month - 1


def get_month_column(time: "pl.Expr", time_zone: str) -> "pl.Expr":
    """Return `get_month` as a polars expression."""
    local_time = time.cast(datetime).dt.convert_time_zone(time_zone)  # polars reads a naive datetime as UTC
    return local_time.dt.year() * 12 + local_time.dt.month() - 1


def format_month(month: int) -> str:
    """Format `month` as YYYY-MM."""
    return f"{month // 12:04}-{month % 12 + 1:02}"


def format_month_column(month: "pl.Expr") -> "pl.Expr":
    """Return `format_month` as a polars expression."""
    return (month // 12).cast(str) + "-" + (month % 12 + 1).cast(str).str.zfill(2)


def parse_month(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{4})-(0[1-9]|1[0-2])", text)):
        raise ConfigError(f'month "{text}" is not of the form YYYY-MM')
    return int(match[1]) * 12 + int(match[2]) - 1
