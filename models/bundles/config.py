"""The `bundles.*` settings. The field names are the setting keys."""

from dataclasses import dataclass, field
from typing import Literal

from models.embeddings.config import EmbeddingConfig
from streams.common.errors import ConfigError

MIN_HISTORY_LINES, MAX_HISTORY_LINES = 1_000, 100_000_000
MAX_QUERY_ITEMS = 10  # the most cart items that one retrieval uses

Objective = Literal["probability", "revenue", "margin"]


@dataclass(frozen=True)
class BundleConfig:
    history_lines: int = 4_000_000  # how many of the newest order lines a server indexes in memory
    variety: float = 0.1  # the fraction of its score that an item loses per higher-ranked offer of its category
    accept_data_loss: bool = False  # whether a release without the live one's ranker or most of its orders may go live
    objective: Objective = "probability"  # offers are ranked by probability, expected revenue or expected margin
    embeddings: EmbeddingConfig = field(default_factory=EmbeddingConfig)

    def __post_init__(self) -> None:
        if not MIN_HISTORY_LINES <= self.history_lines <= MAX_HISTORY_LINES:
            raise ConfigError(
                f"the bundles setting history_lines is {self.history_lines};"
                f" it must be from {MIN_HISTORY_LINES:,} to {MAX_HISTORY_LINES:,}"
            )
        if not 0 <= self.variety < 1:
            raise ConfigError(f"the bundles setting variety is {self.variety}; it must be at least 0 and below 1")
