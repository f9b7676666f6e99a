"""The `demand` settings section."""

from dataclasses import dataclass

from streams.common.errors import ConfigError


@dataclass(frozen=True)
class DemandConfig:
    networks: int = 3  # the ensemble size; the first network is trained without the holdout months and backtested
    neighbours: int = 8  # per region in the region graph

    def __post_init__(self) -> None:
        for name in ("networks", "neighbours"):
            if not 1 <= getattr(self, name) <= 32:
                raise ConfigError(f"demand.{name} is {getattr(self, name)}; set it between 1 and 32")
