"""When jobs run."""

import pytest

from cobuy.service.scheduler import RETRY_SECONDS, is_due
from models.registry.records import JobRun


@pytest.mark.parametrize(
    ("last_run", "order_count", "now", "expected"),
    [
        (JobRun(), 0, 9_999, False),
        (JobRun(), 1, 9_999, True),
        (JobRun(0, 100, outcome="released"), 120, 3_599, False),
        (JobRun(0, 100, outcome="released"), 120, 3_600, True),
        (JobRun(0, 100, outcome="waiting"), 150, 1, True),
        (JobRun(0, 100, outcome="failed"), 900, 1, False),
        (JobRun(0, 100, outcome="failed"), 100, RETRY_SECONDS, True),
    ],
)
def test_a_job_is_due_on_schedule_or_when_the_order_count_has_grown(last_run, order_count, now, expected):
    assert is_due(last_run, 3_600, order_count, now) is expected
