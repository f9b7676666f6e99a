"""The name, layout and required settings of every topic."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Literal, Self

from streams.common.limits import MAX_RECORD_BYTES
from streams.schema.record import SHARD_COUNT

MAX_MESSAGE_BYTES = MAX_RECORD_BYTES + (1 << 20)
UNLIMITED = -1  # Kafka's value for a retention without a limit
MIN_FORWARDING_RETENTION_MS = 7 * 24 * 3600 * 1000


@dataclass(frozen=True)
class TopicSpec:
    """`role` decides what cobuy enforces.

    - `input`: owned by the shop. cobuy creates it if it is missing, and never alters it.
    - `output`: read by the shop. Its retention is the operator's choice.
    - `forwarding`: holds acknowledged orders until a worker has read them.
    - `state`: the only durable copy of its data, so no record may be deleted from its start.
    - `election`: holds no records.
    """

    role: Literal["input", "output", "forwarding", "state", "election"]
    partition_count: int  # at creation
    cleanup_policy: Literal["delete", "compact"] | None  # None accepts any policy
    is_sharded: bool = False  # partition n is shard n, so `partition_count` is mandatory

    def get_required_settings(self) -> dict[str, str]:
        """Return the settings of a new topic. Numeric values are minimums for an existing topic."""
        settings: dict[str, str] = {"cleanup.policy": self.cleanup_policy} if self.cleanup_policy else {}
        if self.role != "election":
            settings["max.message.bytes"] = str(MAX_MESSAGE_BYTES)
        if self.role == "forwarding":
            settings |= {"retention.ms": str(MIN_FORWARDING_RETENTION_MS), "retention.bytes": str(UNLIMITED)}
        return settings

    def get_corrections(self, actual_settings: Mapping[str, str]) -> dict[str, str]:
        """Return the required settings that `actual_settings` do not satisfy. A higher limit is never lowered."""
        return {
            name: required
            for name, required in self.get_required_settings().items()
            if name in actual_settings and not _is_satisfied(name, actual_settings[name], required)
        }


# By field name of `Topics`.
_TOPIC_SPECS = {
    "orders": TopicSpec("input", SHARD_COUNT, "delete"),
    "items": TopicSpec("input", 1, "delete"),
    "carts": TopicSpec("input", SHARD_COUNT, None),
    "cart_bundles": TopicSpec("output", SHARD_COUNT, "delete"),
    "bundles": TopicSpec("output", SHARD_COUNT, "compact"),
    "trend_alerts": TopicSpec("output", 1, None),
    "demand": TopicSpec("output", 1, "compact"),
    "dead_letters": TopicSpec("output", 1, "delete"),
    "shards": TopicSpec("forwarding", SHARD_COUNT, "delete", is_sharded=True),
    "ledger": TopicSpec("state", SHARD_COUNT, "compact", is_sharded=True),
    "catalog": TopicSpec("state", 1, "compact"),
    "alert_outbox": TopicSpec("state", 1, "compact"),
    "leader": TopicSpec("election", 1, None),
}


@dataclass(frozen=True)
class Topics:
    """Topic names: the prefix, a dot and the field name with hyphens, except as `from_prefix` specifies."""

    orders: str
    items: str
    carts: str
    cart_bundles: str
    bundles: str
    trend_alerts: str
    demand: str
    dead_letters: str
    shards: str  # order records that are forwarded to the worker that owns their shard
    ledger: str  # the changelog of the order store: order id -> merged order record
    catalog: str  # catalog overrides
    alert_outbox: str
    leader: str  # Faust elects the server that is assigned its single partition

    @classmethod
    def from_prefix(cls, prefix: str) -> Self:
        names = {field.name: f"{prefix}.{field.name.replace('_', '-')}" for field in fields(cls)}
        return cls(**names | {"catalog": f"{prefix}.catalogue", "leader": f"{prefix}-serve-__assignor-__leader"})

    def get_specs(self) -> dict[str, TopicSpec]:
        """Return each topic's specification, by topic name."""
        return {name: _TOPIC_SPECS[field_name] for field_name, name in vars(self).items()}


def _is_satisfied(name: str, actual: str, required: str) -> bool:
    if name == "cleanup.policy":
        return actual == required
    return int(actual) < 0 or 0 <= int(required) <= int(actual)
