"""One check of a snapshot for new alerts. No alert is raised while history is being imported."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from cobuy.alerts.alert import Alert
from cobuy.alerts.candidates import find_approximate_keys, find_candidates
from cobuy.alerts.selection import select_alerts
from cobuy.runtime.shop import ShopContext
from streams.common.time import DAY, SECOND, get_month
from streams.snapshot.snapshot import Snapshot

# Exceeding any of these between two checks indicates an import.
MAX_WATERMARK_ADVANCE = 7 * DAY
MAX_PAST_MONTH_GROWTH = 0.01  # relative growth of the order count of earlier months
MAX_REPLAY_ORDERS_PER_SECOND = 100  # while the watermark is in a past month

# A full check reads order lines and the catalog. It runs when the stored totals give a new key, and also periodically,
# since fees or a burst in the stored totals can hide a surge or precede one of the same tag.
MIN_FULL_CHECK_INTERVAL = 600  # seconds
FULL_CHECK_CPU_FRACTION = 0.01  # lengthens that interval in a large shop


@dataclass(frozen=True)
class DetectorState:
    """The observations of one check, which the next one compares with its own."""

    check_time: float
    watermark: int
    month: int  # of the watermark
    order_counts: dict[int, int]  # by month
    is_month_past: bool  # by the wall clock
    last_import_time: float = -math.inf
    candidate_keys: frozenset[tuple[str, ...]] = frozenset()  # from `find_approximate_keys`
    full_check_deadline: float = -math.inf
    full_check_fingerprint: str = ""  # of the snapshot in the last full check


def detect_alerts(
    shop: ShopContext, previous: DetectorState | None, raised: Sequence[Alert]
) -> tuple[DetectorState, list[Alert]]:
    """Return the new state, and the alerts that are not among `raised`. The first check returns no alerts."""
    config, snapshot = shop.settings.alerts, shop.load_snapshot()
    state = _observe_snapshot(snapshot, time.time())
    if previous is None or snapshot.watermark is None:
        return state, []
    if _is_importing(previous, state):
        return replace(state, last_import_time=state.check_time), []
    if state.is_month_past and state.check_time < previous.last_import_time + config.quiet_seconds:
        return replace(state, last_import_time=previous.last_import_time), []

    trends = _load_forecast(shop, "trends")
    keys = find_approximate_keys(snapshot, trends, config)
    deadline, fingerprint, alerts = previous.full_check_deadline, previous.full_check_fingerprint, []
    if keys - previous.candidate_keys or (state.check_time >= deadline and snapshot.fingerprint != fingerprint):
        start_cpu_time = time.process_time()
        if len(candidates := find_candidates(snapshot, trends, config)):
            alerts = select_alerts(candidates, snapshot, _load_forecast(shop, "demand"), raised, config.per_merchant)
        interval = max(MIN_FULL_CHECK_INTERVAL, (time.process_time() - start_cpu_time) / FULL_CHECK_CPU_FRACTION)
        deadline, fingerprint = state.check_time + interval, snapshot.fingerprint
    return replace(state, candidate_keys=keys, full_check_deadline=deadline, full_check_fingerprint=fingerprint), alerts


def _observe_snapshot(snapshot: Snapshot, now: float) -> DetectorState:
    order_counts = snapshot.read_totals("community").group_by("month").agg(pl.col("orders").sum())
    month = snapshot.month or 0
    is_month_past = month < get_month(int(now * SECOND), snapshot.config.time_zone)
    return DetectorState(now, snapshot.watermark or 0, month, dict(order_counts.iter_rows()), is_month_past)


def _is_importing(previous: DetectorState, current: DetectorState) -> bool:
    def count_past_orders(state: DetectorState) -> int:
        return sum(count for month, count in state.order_counts.items() if month < previous.month)

    new_order_count = sum(current.order_counts.values()) - sum(previous.order_counts.values())
    elapsed_seconds = current.check_time - previous.check_time
    return (
        current.watermark - previous.watermark > MAX_WATERMARK_ADVANCE
        or count_past_orders(current) > count_past_orders(previous) * (1 + MAX_PAST_MONTH_GROWTH)
        or (current.is_month_past and new_order_count > MAX_REPLAY_ORDERS_PER_SECOND * elapsed_seconds)
    )


def _load_forecast(shop: ShopContext, job_name: str) -> pl.DataFrame | None:
    release = shop.registry.load_live_release(job_name)
    return release.model.tables[job_name] if release else None
