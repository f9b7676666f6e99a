"""The JSON records that describe a job's releases and its last run. `field(name=...)` gives the stored key."""

from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct, field


class ReleaseMetadata(Struct, frozen=True, tag=1, tag_field="format"):
    """The description of a release, readable without loading its model."""

    device: str
    duration_seconds: float = field(name="seconds")  # of training and validation
    notes: list[str]
    backtest: list[dict[str, Any]]
    refusal_reason: str | None = field(default=None, name="refused")  # None if the release passed validation
    number: int = 0  # assigned by the registry, as is the checksum
    checksum: str = ""  # SHA-256 of the model file
    created_at: datetime = field(default_factory=lambda: datetime.now(UTC), name="created")

    @property
    def id(self) -> str:
        return f"{self.number}-{self.checksum[:8]}"


class JobRun(Struct, frozen=True, tag=1, tag_field="format"):
    """The result of a job's most recent run. Times are Unix seconds, or 0 for never."""

    started_at: float = field(default=0, name="time")
    order_count: int = field(default=0, name="orders")  # active orders in the snapshot
    fingerprint: str = ""  # of the snapshot and the settings
    last_success_at: float = field(default=0, name="succeeded")
    outcome: Literal["released", "refused", "waiting", "failed"] = "waiting"
    error_message: str | None = field(default=None, name="problem")


class ReleaseHistory(Struct, frozen=True):
    """The retained releases of one job."""

    releases: list[ReleaseMetadata]  # oldest first
    pinned_number: int | None  # the release number that a rollback selected

    @property
    def accepted(self) -> list[ReleaseMetadata]:
        """The releases that passed validation, oldest first."""
        return [release for release in self.releases if release.refusal_reason is None]

    @property
    def eligible(self) -> list[ReleaseMetadata]:
        """The accepted releases that are not newer than the pinned one, newest first."""
        return [
            release
            for release in reversed(self.accepted)
            if self.pinned_number is None or release.number <= self.pinned_number
        ]

    @property
    def live(self) -> ReleaseMetadata | None:
        """The release to serve."""
        return next(iter(self.eligible), None)
