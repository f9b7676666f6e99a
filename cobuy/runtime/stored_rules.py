"""The `[rules]` settings that are stored with a shop's data, so that every command counts it the same way.

A rule that the file or the environment sets wins, and each writer stores the result. Any other rule keeps its stored
value, whichever directory the command runs in.
"""

import logging
from contextlib import suppress
from dataclasses import replace

import msgspec

from cobuy.config.settings import Settings, read_explicit_rules
from streams.common.config import AggregationConfig
from streams.common.errors import StateError, UnavailableError
from streams.schema.record import SHARD_COUNT
from streams.storage.object_store import ObjectStore
from streams.storage.state import open_state_reader

log = logging.getLogger(__name__)

RULES_FILE_NAME = "rules.json"  # in the data directory and, if `store` is set, there too


class StoredRules(msgspec.Struct, tag=1, tag_field="format"):
    rules: AggregationConfig


def encode_rules(rules: AggregationConfig) -> bytes:
    return msgspec.json.encode(StoredRules(rules))


def apply_stored_rules(settings: Settings, fallback: bytes | None = None) -> Settings:
    """Return `settings` with the stored value of each rule that is not set explicitly.

    `fallback` is a result of `encode_rules`, used if the shop has no stored rules.
    """
    rules = _read_rules(settings, fallback)
    explicit = {name: getattr(settings.rules, name) for name in read_explicit_rules()}
    return settings if rules is None else settings.model_copy(update={"rules": replace(rules, **explicit)})


def store_rules(settings: Settings) -> None:
    """A full disk or an unreachable store is logged and left to the next writer: neither may prevent a start."""
    encoded = encode_rules(settings.rules)
    for location in filter(None, (str(settings.data), settings.store)):
        try:
            if (object_store := ObjectStore(location)).get(RULES_FILE_NAME) != encoded:
                object_store.put(RULES_FILE_NAME, encoded)
        except UnavailableError as error:
            log.warning("the rules were not stored: %s", error)


def _read_rules(settings: Settings, fallback: bytes | None) -> AggregationConfig | None:
    """Prefer the shared store to the data directory, since another machine may have changed the rules."""
    encoded = None
    for location in filter(None, (settings.store, str(settings.data) if settings.data.is_dir() else None)):
        with suppress(UnavailableError):
            encoded = encoded or ObjectStore(location).get(RULES_FILE_NAME)
    if encoded is None and (rules := _read_manifest_rules(settings)):
        return rules
    try:
        encoded = encoded or fallback
        return msgspec.json.decode(encoded, type=StoredRules).rules if encoded else None
    except msgspec.DecodeError as error:
        raise StateError(
            f"{RULES_FILE_NAME} is from a newer cobuy, or damaged ({error}); upgrade, or delete it"
        ) from None


def _read_manifest_rules(settings: Settings) -> AggregationConfig | None:
    """Formats 1 and 2 have no rules file, but their manifests name the rules that the aggregates depend on."""
    with suppress(StateError):  # the order store reports or repairs damage
        state = open_state_reader(settings.data)
        for shard in range(SHARD_COUNT):
            if state and (manifest := state.read_manifest(shard, settings.rules)).tables:
                return AggregationConfig.from_fingerprint(manifest.config_fingerprint)
    return None
