"""The `trends` settings section."""

from dataclasses import dataclass

from streams.common.errors import ConfigError


@dataclass(frozen=True)
class TrendConfig:
    top_percent: float = 50.0  # a top list holds this percentage of the tags that the community bought in the month
    per_category: bool = False  # one top list per community and category, instead of one per community

    def __post_init__(self) -> None:
        if not 0 < self.top_percent < 100:
            raise ConfigError(f"trends.top_percent is {self.top_percent}; set it above 0 and below 100")
