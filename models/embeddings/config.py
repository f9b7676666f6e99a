"""Settings of the item embeddings."""

from dataclasses import dataclass

from streams.common.errors import ConfigError


@dataclass(frozen=True)
class EmbeddingConfig:
    dimensions: int = 64  # trained dimensions; popularity adds one more
    edges_per_item: int = 30  # edges that pruning keeps
    walks_per_item: int = 20  # on average, when training from scratch
    steps: int = 5  # edges that one walk traverses

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value < 1:
                raise ConfigError(f"the embeddings setting {name} is {value}; it must be at least 1")
