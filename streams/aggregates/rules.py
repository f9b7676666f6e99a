"""Reads merchandising rules from the catalog overrides in which they are stored."""

from collections.abc import Mapping

import msgspec

from streams.aggregates.overrides import decode_rules
from streams.schema.rules import MerchandisingRule

type RuleUpdates = Mapping[str, MerchandisingRule | None]  # by rule id; None for a deleted rule


def decode_merchandising_rules(overrides: Mapping[bytes, bytes]) -> dict[str, MerchandisingRule | None]:
    """Return the `RuleUpdates` among `overrides`."""
    return msgspec.convert(decode_rules(overrides), dict[str, MerchandisingRule | None])


def merge_rules(rules: RuleUpdates, updates: RuleUpdates) -> dict[str, MerchandisingRule]:
    """Return the rules that exist after `updates`, sorted by id."""
    return {rule_id: rule for rule_id, rule in sorted({**rules, **updates}.items()) if rule is not None}
