import numpy as np
import pytest

from models.bundles.data.baskets import Baskets
from streams.common.time import DAY, SECOND

MINUTE, HOUR = 60 * SECOND, 3_600 * SECOND


def count_orders(times, items=None, segments=None):
    """Return how many orders count. By default, all have the items 0 and 1, and one segment."""
    items = np.array(items or [[0, 1]] * len(times), np.int32)
    baskets = Baskets(
        np.arange(len(times), dtype=np.uint64),
        np.array(times, np.int64),
        np.array(segments or [0] * len(times), np.uint64),
        np.arange(len(times) + 1) * items.shape[1],
        items.ravel(),
        np.zeros(items.size, np.int64),
    )
    return int((~baskets.find_excess_orders()).sum())


@pytest.mark.parametrize(
    ("times", "expected_count"),
    [
        pytest.param([0] * 3, 3, id="a few orders"),
        pytest.param([0] * 9, 3, id="more than the base limit"),
        pytest.param([0] * 10, 1, id="the smallest burst"),
        pytest.param([0] * 30, 1, id="simultaneous"),
        pytest.param(range(DAY - 15 * MINUTE, DAY + 15 * MINUTE, MINUTE), 1, id="across midnight"),
        pytest.param([0] * 30 + [2 * DAY] * 30, 1 + 2, id="repeated two days later"),
        pytest.param([0] * 30 + [40 * DAY] * 30, 1 + 1, id="repeated after the history has expired"),
        pytest.param(range(0, 30 * DAY, 20 * MINUTE), 30 * 72, id="steady"),
        pytest.param([*range(0, 10 * DAY, HOUR), *[10 * DAY] * 100], 340, id="a peak of a steady basket"),
        pytest.param(np.repeat(range(0, 30 * DAY, DAY), 6), 30 * 6 - 3, id="steady, with dates but no times"),
    ],
)
def test_identical_orders_count_up_to_the_limit(times, expected_count):
    assert count_orders(times) == count_orders(times[::-1]) == expected_count


def test_the_sequence_of_lines_does_not_distinguish_orders():
    assert count_orders([0] * 30, items=[[0, 1], [1, 0]] * 15) == 1


def test_orders_with_other_items_or_regions_form_no_burst():
    assert count_orders([0] * 30, items=[[item, 99 - item] for item in range(30)]) == 30
    assert count_orders([0] * 30, segments=list(range(30))) == 30
