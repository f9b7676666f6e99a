import math

from cobuy.serving.throttle import MAX_BATCH_LINE_COUNT, MIN_BATCH_LINE_COUNT, TIME_SLICE_SECONDS, UpdateThrottle


def test_batch_size_converges_to_what_fits_in_one_time_slice():
    throttle = UpdateThrottle()
    assert throttle.batch_line_count == MAX_BATCH_LINE_COUNT
    throttle.last_lookup_time = math.inf  # never idle
    for lines_per_slice, expected in ((500, 500), (1, MIN_BATCH_LINE_COUNT)):
        for _ in range(20):
            line_count = throttle.batch_line_count
            throttle.record_batch(line_count, TIME_SLICE_SECONDS * line_count / lines_per_slice)
        assert abs(throttle.batch_line_count - expected) <= 1
