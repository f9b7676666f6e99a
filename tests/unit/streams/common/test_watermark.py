from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streams.common.time import DAY, SECOND, compute_watermark

JUNE = int(datetime(2011, 6, 1, tzinfo=UTC).timestamp()) * SECOND


@pytest.mark.parametrize("june_order_interval", [60 * SECOND, DAY // 10])
@pytest.mark.parametrize("later_days", [range(130, 211, 10), 3 * [135, 165, 195]])
def test_watermark_follows_nine_orders_in_later_months(june_order_interval, later_days):
    times = [*(JUNE + june_order_interval * np.arange(200)), *(JUNE + day * DAY for day in later_days)]
    assert compute_watermark(np.array(times)) == max(times)


@pytest.mark.parametrize("misdated_days", [[30], [3_650], [400, 3_650], 9 * [3_650]])
def test_misdated_orders_do_not_move_a_busy_shops_watermark(misdated_days):
    times = JUNE + 600 * SECOND * np.arange(500)
    assert compute_watermark(np.append(times, times[-1] + DAY * np.array(misdated_days))) == times[-1]


@given(st.lists(st.integers(0, 1_000 * DAY), min_size=1, max_size=300), st.randoms())
def test_watermark_is_an_order_time_that_depends_only_on_the_newest_hundred(times, random):
    watermark = compute_watermark(np.array(times))
    assert watermark in times
    newest = sorted(times)[-100:]
    random.shuffle(newest)
    assert compute_watermark(np.array(newest)) == watermark
