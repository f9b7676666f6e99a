"""The order in which bundles are published."""

from cobuy.serving.publishers import DEBOUNCE_SECONDS, PublishQueue


def test_a_frequently_ordered_item_is_debounced_and_the_last_change_is_published():
    queue, publish_times = PublishQueue(), []
    for second in range(3 * DEBOUNCE_SECONDS):
        if second < 3:
            queue.add_items({"popular"})
        if queue.take_due_item(second):
            publish_times.append(second)
    assert publish_times == [0, DEBOUNCE_SECONDS]


def test_an_urgent_item_is_not_debounced_and_does_not_advance_the_full_scan():
    queue = PublishQueue(["scanned"])
    queue.add_items({"popular"})
    assert queue.take_due_item(0) == "popular"
    queue.add_items({"popular"}, is_urgent=True)
    assert [queue.take_urgent_item(), queue.take_urgent_item(), queue.take_due_item(0)] == ["popular", None, "scanned"]


def test_continuous_orders_do_not_starve_the_full_scan():
    queue = PublishQueue(["scanned"])
    queue.add_items({str(number) for number in range(100)})
    assert "scanned" in [queue.take_due_item(0) for _ in range(8)]
