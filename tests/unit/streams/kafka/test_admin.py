import threading

import pytest

from streams.common.errors import UnavailableError
from streams.kafka.admin import call_with_timeout


def test_a_call_that_does_not_return_times_out():
    release = threading.Event()
    with pytest.raises(UnavailableError):
        call_with_timeout(release.wait, 0.01)
    release.set()


def test_the_exception_of_a_call_is_propagated():
    with pytest.raises(ZeroDivisionError):
        call_with_timeout(lambda: 1 / 0, 60)
