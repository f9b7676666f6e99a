"""Order counts and job states, for `cobuy status` and `GET /v1/status`. Field names are part of both outputs."""

from datetime import datetime
from typing import Any, Self

from msgspec import Struct

from cobuy.runtime.shop import ShopContext
from models.registry.records import JobRun, ReleaseHistory
from streams.common.errors import StateError
from streams.common.time import to_datetime


class Counts(Struct, frozen=True):
    """All are null in a service that can read only some of the shards."""

    orders: int | None = None  # excluding cancelled ones
    items: int | None = None
    units: float | None = None
    rejected: int | None = None
    clock: datetime | None = None  # the watermark


class LiveRelease(Struct):
    id: str
    created: datetime
    device: str
    seconds: float
    notes: list[str]
    backtest: list[dict[str, Any]]


class JobStatus(Struct):
    release: LiveRelease | None
    pinned: bool
    problem: str | None  # why the last run released nothing
    damage: str | None  # why the live release cannot be loaded

    @classmethod
    def from_history(cls, history: ReleaseHistory, last_run: JobRun, damage: str | None) -> Self:
        live = history.live
        release = (
            LiveRelease(live.id, live.created_at, live.device, live.duration_seconds, live.notes, live.backtest)
            if live
            else None
        )
        return cls(release, history.pinned_number is not None, last_run.error_message, damage)


def read_counts(shop: ShopContext) -> Counts:
    snapshot = shop.load_snapshot()
    counts: dict[str, Any] = snapshot.counts
    watermark = None if snapshot.watermark is None else to_datetime(snapshot.watermark, snapshot.config.time_zone)
    return Counts(**counts, clock=watermark)


def read_job_status(shop: ShopContext, job_name: str) -> JobStatus:
    """Read the status of `job_name` from the object store, and verify its live release by loading it."""
    history, last_run, damage = ReleaseHistory([], None), JobRun(), None
    try:
        history = shop.registry.read_history(job_name)
        last_run = shop.registry.read_last_run(job_name)
        shop.registry.load_live_release(job_name)
    except StateError as error:
        damage = str(error)
    return JobStatus.from_history(history, last_run, damage)
