"""Catalog overrides: the item fields, region fields and merchandising rules that the shop has set explicitly.

Each field has its own key. Of two values of a key the higher version wins, and of equal versions the later write. A
removed override is the value null, which keeps its version, so that an older update cannot restore the override.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from time import time_ns
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import polars as pl

from streams.common.errors import DataError
from streams.common.limits import MONEY_SCALE
from streams.common.time import get_max_event_time
from streams.schema.fields import ATTRIBUTE_FIELDS
from streams.schema.items import OVERRIDE_FIELDS, ItemUpdate
from streams.schema.tables import LINE_SCHEMA
from streams.schema.validation import parse_time

# JSON of [key format, "item", "region" or "rule", id, field] -> JSON of a `_VersionedValue`, or of an unversioned value
CatalogOverrides = dict[bytes, bytes]
# (time of the update, delay until its arrival, index in its request or offset in its topic), times in microseconds
type Version = tuple[int, int, int]

ITEM_OUTCOMES = ("changed", "outdated", "unchanged")  # an item has the first one that any of its fields has
DETAIL_FIELDS = ("options", "url", "image_url", "brand")  # the text fields that no order line has; `options` is JSON

_KEY_FORMAT = 1
RULE_KEY_PREFIX = b'[%d,"rule",' % _KEY_FORMAT  # selects the rules without decoding the keys of a large catalog
_NO_VERSION = (0, 0, 0)  # of regions, of the field `item_id`, and of all that storage formats 1 and 2 hold
_REGIONAL_PREFIX = "available in "  # followed by a region, it is the name of an item's field
_ITEM_SCHEMA = pl.Schema(
    [
        *((name, LINE_SCHEMA[name]) for name in ("item_id", *ATTRIBUTE_FIELDS)),
        *((name, pl.String()) for name in DETAIL_FIELDS),
        *((name, pl.Float64()) for name in ("price", "cost")),
        *((name, pl.Boolean()) for name in ("available", "never_offer")),
        *((name, pl.List(pl.String)) for name in ("pinned", "blocked", "unavailable_regions")),
    ]
)
_REGION_SCHEMA = pl.Schema({"region": pl.String, "latitude": pl.Float64, "longitude": pl.Float64})
_STRING_FIELDS = {name for name, dtype in _ITEM_SCHEMA.items() if dtype == pl.String}


class _VersionedValue(msgspec.Struct, gc=False):
    version: Version
    value: Any


_decode_versioned_value = msgspec.json.Decoder(_VersionedValue).decode


def encode_item_updates(
    updates: Sequence[ItemUpdate], time_zone: str = "UTC", arrival_time: int | None = None, first_index: int = 0
) -> CatalogOverrides:
    """Return one override for each field that `updates` set or unset. Raise DataError for an invalid time.

    `arrival_time`, by default the present, is the time of an update without `updated_at`. Updates of equal time are
    ordered by `arrival_time`, and then by their index, which starts at `first_index`.
    """
    zone, max_time, overrides = ZoneInfo(time_zone), get_max_event_time(), CatalogOverrides()
    arrival_time = time_ns() // 1_000 if arrival_time is None else arrival_time
    for index, update in enumerate(updates):
        if update.updated_at is not None:
            path = f"[{index}].updated_at" if len(updates) > 1 else "updated_at"
            time = parse_time(path, update.updated_at, zone, max_time)
        elif (time := arrival_time) > max_time:
            raise DataError("the record's timestamp is more than a day in the future; correct it, or send updated_at")
        version = (time, min(arrival_time, max_time) - time, first_index + index)
        merge_overrides(overrides, _encode_fields(update, version).items())
    return overrides


def encode_item_defaults(updates: Iterable[ItemUpdate]) -> CatalogOverrides:
    """Return overrides that apply only to the fields that were never set or unset."""
    return demote_unversioned(dict(pair for update in updates for pair in _encode_fields(update, None).items()))


def demote_unversioned(overrides: CatalogOverrides) -> CatalogOverrides:
    """Return `overrides` with a version for each unversioned value that loses to all that was written before now."""
    version = (-time_ns() // 1_000, 0, 0)
    return {
        key: value if _is_versioned(value) else _encode_value(msgspec.Raw(value), version)
        for key, value in overrides.items()
    }


def encode_regions(regions: pl.DataFrame) -> CatalogOverrides:
    """Return the overrides for a table of `region`, `latitude` and `longitude`."""
    return {
        _encode_key("region", row["region"], name): _encode_value(value, None)
        for row in regions.select(_REGION_SCHEMA.names()).iter_rows(named=True)
        for name, value in row.items()
    }


def encode_rule(rule_id: str, rule: object | None) -> CatalogOverrides:
    """Return the override that stores `rule` as JSON, or deletes it if it is None. Its version is the wall clock."""
    return {_encode_key("rule", rule_id, "rule"): _encode_value(rule, (time_ns() // 1_000, 0, 0))}


def merge_overrides(stored: CatalogOverrides, incoming: Iterable[tuple[bytes, bytes]]) -> CatalogOverrides:
    """Apply the `incoming` keys and values to `stored`, except the outdated ones. Return the entries that changed."""
    changes = {}
    for key, value in incoming:
        if (old := stored.get(key)) is None or (old != value and not _is_outdated(value, old)):
            stored[key] = changes[key] = value
    return changes


def count_item_outcomes(stored: CatalogOverrides, incoming: CatalogOverrides) -> Counter[str]:
    """Return the number of items of `incoming` with each of ITEM_OUTCOMES, were it merged into `stored`."""
    outcomes: dict[bytes, str] = {}
    for key, value in incoming.items():
        key_prefix, old = key.rpartition(b'","')[0], stored.get(key)  # the prefix identifies the item
        if outcomes.setdefault(key_prefix, "unchanged") == "changed" or value == old:
            continue
        if _decode_value(value).value != _decode_value(old or b"null").value:
            outcomes[key_prefix] = "outdated" if old and _is_outdated(value, old) else "changed"
    return Counter(outcomes.values())


def encode_topic_key(key: bytes, value: bytes) -> bytes:
    """Return `key` with the version of `value` appended, for the catalog topic.

    Compaction keeps the last record of a key, which need not be the newest, so two versions must not share a key.
    """
    return key[:-1] + b",%d,%d,%d]" % _decode_value(value).version if _is_versioned(value) else key


def decode_topic_records(records: Mapping[bytes, bytes]) -> list[tuple[bytes, bytes]]:
    """Return the override key and value of each of the catalog topic's `records`, except tombstones."""
    return [
        (key.rsplit(b",", 3)[0] + b"]" if _is_versioned(value) else key, value)
        for key, value in records.items()
        if value
    ]


def decode_item_fields(overrides: Mapping[bytes, bytes]) -> dict[str, dict[str, Any]]:
    """Return item id -> field name -> value, which is None for a removed override.

    An item lacks the field `item_id` if its updates only removed overrides.
    """
    return _decode_rows(overrides, "item")


def build_item_table(rows: list[dict[str, Any]]) -> pl.DataFrame:
    """Return the `rows` of `decode_item_fields` as a table, with `price` and `cost` in MONEY_SCALE."""
    table = pl.DataFrame([row | {"unavailable_regions": _get_unavailable_regions(row)} for row in rows], _ITEM_SCHEMA)
    return table.with_columns((pl.col("price", "cost") * MONEY_SCALE).round().cast(pl.Int64))


def decode_rules(overrides: Mapping[bytes, bytes]) -> dict[str, Any]:
    """Return rule id -> the decoded JSON of the rule, which is None for a deleted one."""
    rows = _decode_rows({key: value for key, value in overrides.items() if key.startswith(RULE_KEY_PREFIX)}, "rule")
    return {rule_id: row["rule"] for rule_id, row in rows.items()}


def decode_regions(overrides: Mapping[bytes, bytes]) -> pl.DataFrame:
    """Return `region`, `latitude` and `longitude` for the regions that have both coordinates, sorted."""
    return pl.DataFrame([*_decode_rows(overrides, "region").values()], _REGION_SCHEMA).drop_nulls().sort("region")


def _get_unavailable_regions(fields: dict[str, Any]) -> list[str] | None:
    names = [name for name, value in fields.items() if value is False and name.startswith(_REGIONAL_PREFIX)]
    return sorted(name.removeprefix(_REGIONAL_PREFIX) for name in names) or None


def _encode_fields(update: ItemUpdate, version: Version | None) -> CatalogOverrides:
    """Integer ids and labels become strings. The field `item_id` adds the item to the catalog."""
    item_id, overrides = str(update.item_id), {}
    fields = {name: value for name in OVERRIDE_FIELDS if (value := getattr(update, name)) is not None}
    if fields or not update.unset:
        overrides[_encode_key("item", item_id, "item_id")] = _encode_value(item_id, None)
    for name, value in (fields | dict.fromkeys(update.unset or ())).items():
        if isinstance(value, list):
            value = [str(element) for element in value]
        elif isinstance(value, dict):
            value = msgspec.json.encode({key: str(entry) for key, entry in value.items()}, order="sorted").decode()
        elif name in _STRING_FIELDS and value is not None:
            value = str(value)
        field_name = name if update.region is None else f"{_REGIONAL_PREFIX}{update.region}"
        overrides[_encode_key("item", item_id, field_name)] = _encode_value(value, version)
    return overrides


def _encode_key(kind: str, entity_id: str, field_name: str) -> bytes:
    return msgspec.json.encode([_KEY_FORMAT, kind, entity_id, field_name])


def _encode_value(value: object, version: Version | None) -> bytes:
    return msgspec.json.encode(_VersionedValue(version, value) if version else value)


def _decode_value(value: bytes) -> _VersionedValue:
    if _is_versioned(value):
        return _decode_versioned_value(value)
    return _VersionedValue(_NO_VERSION, msgspec.json.decode(value))


def _is_versioned(value: bytes) -> bool:
    return value.startswith(b"{")  # no unversioned value is a JSON object


def _is_outdated(value: bytes, stored_value: bytes) -> bool:
    return _decode_value(value).version < _decode_value(stored_value).version


def _decode_rows(overrides: Mapping[bytes, bytes], kind: str) -> dict[str, dict[str, Any]]:
    rows: dict[str, dict[str, Any]] = {}
    for key, value in overrides.items():
        _, key_kind, entity_id, field_name = msgspec.json.decode(key)
        if key_kind == kind:
            rows.setdefault(entity_id, {})[field_name] = _decode_value(value).value
    return rows
