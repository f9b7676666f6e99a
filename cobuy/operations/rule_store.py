"""Reads and writes the stored merchandising rules, for the CLI and the HTTP API."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from cobuy.runtime.shop import ShopContext
from streams.aggregates.overrides import RULE_KEY_PREFIX, CatalogOverrides, decode_topic_records, merge_overrides
from streams.aggregates.rules import decode_merchandising_rules, merge_rules
from streams.common.errors import DataError
from streams.ingest.client import IngestClient
from streams.kafka.reader import CompactedTopicReader
from streams.schema.rules import MAX_RULE_COUNT, MerchandisingRule
from streams.storage.state import open_state_reader


class MerchandisingRuleStore:
    """Reads the catalog topic or the data directory, so it shows the completed writes of every process."""

    def __init__(self, shop: ShopContext, open_client: Callable[[], AbstractContextManager[IngestClient]]) -> None:
        self._data_directory, self._open_client = shop.settings.data, open_client
        self._topic_reader = CompactedTopicReader(shop.kafka, shop.kafka.topics.catalog) if shop.kafka else None
        self._overrides = CatalogOverrides()  # of the rules

    def read_rules(self) -> dict[str, MerchandisingRule]:
        """Return all rules by id, sorted."""
        if self._topic_reader:
            changes = self._topic_reader.read_changes()
            records = {key: value for key, value in changes.items() if value and key.startswith(RULE_KEY_PREFIX)}
            merge_overrides(self._overrides, decode_topic_records(records))
        elif state := open_state_reader(self._data_directory):
            with state.database:
                self._overrides = state.read_overrides(RULE_KEY_PREFIX)
        return merge_rules({}, decode_merchandising_rules(self._overrides))

    def put_rule(self, rule_id: str, rule: MerchandisingRule) -> None:
        """Create or replace a rule. Raise DataError if a new one would exceed MAX_RULE_COUNT."""
        if len(rules := self.read_rules()) >= MAX_RULE_COUNT and rule_id not in rules:
            raise DataError(f"the shop has reached the limit of {MAX_RULE_COUNT} rules; delete one, or combine several")
        with self._open_client() as client:
            client.write_rule(rule_id, rule)

    def delete_rule(self, rule_id: str) -> bool:
        """Return whether the rule existed."""
        if exists := rule_id in self.read_rules():
            with self._open_client() as client:
                client.write_rule(rule_id, None)
        return exists


def describe_missing_rule(rule_id: str) -> str:
    return f'there is no rule "{rule_id}"'
