"""An alert, as it appears on the topic, in a webhook and in the HTTP API."""

from datetime import UTC, datetime
from hashlib import blake2b
from typing import Literal

import msgspec

AlertKind = Literal["trend", "surge", "test"]


class AlertItem(msgspec.Struct, frozen=True):
    item_id: str
    title: str | None


class AlertRegion(msgspec.Struct, frozen=True):
    region: str
    units: float  # expected in the alert's month, in its category


class Alert(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    kind: AlertKind
    month: str  # YYYY-MM
    community: str
    tag: str
    merchant: str | None  # null for items that name no merchant
    headline: str  # one sentence of plain text
    probability: float  # that the tag trends; for a surge, one minus its false-discovery rate
    recent_units: float  # in the last complete month; for a surge, in this month so far
    last_year_units: float
    compared_with: (
        str  # the month of `last_year_units`, which is less than a year back in a shop with a shorter history
    )
    items: list[AlertItem] = []  # the merchant's own with this tag, best sellers first
    category: str | None = None  # the one named like the tag, or else that of the first item
    regions: list[AlertRegion] = []  # most expected demand first
    raised: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))


def compute_alert_id(kind: AlertKind, month: str, community: str, tag: str, merchant: str | None) -> str:
    """Return an id that depends only on the arguments, so that receivers can discard duplicates."""
    return blake2b(msgspec.json.encode([kind, month, community, tag, merchant]), digest_size=16).hexdigest()
