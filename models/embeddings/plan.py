"""The sampling distributions and hyperparameters of one skip-gram training, shared by the CPU and GPU kernels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.embeddings.alias_table import AliasTable, build_alias_table, build_single_row_table
from models.embeddings.config import EmbeddingConfig
from models.embeddings.pruning import PrunedGraph

type VectorPair = tuple[NDArray[np.float32], NDArray[np.float32]]  # input and output vectors, each [item, dimension]

NEGATIVE_COUNT = 6  # negative samples per walk, shared by all its positions
NEGATIVE_RATIO = 3.0  # total weight of the negative pairs over that of the positive pairs
DISTANCE_DECAY = 0.5  # factor on a positive pair's weight for each further step between its items
LEARNING_RATE = 0.08  # twice this diverges on real graphs
ORIGIN_EXPONENT = 0.5  # walks start at an item in proportion to popularity ** ORIGIN_EXPONENT
NEGATIVE_EXPONENT = 0.5  # likewise for negative samples
POPULARITY_EXPONENT = 0.75  # a score includes log(popularity ** POPULARITY_EXPONENT)
REFRESH_WALK_FACTOR, REFRESH_RATE_FACTOR = 0.2, 0.3  # on the walk count and learning rate of pretrained items


@dataclass(frozen=True)
class SkipGramPlan:
    edges: AliasTable  # one row per item: the next item of a walk
    origins: AliasTable  # one row: the first item of a walk
    negatives: AliasTable  # one row: the negative samples
    walk_count: int
    pair_weights: NDArray[np.float32]  # [position, position + negative] loss weight of each (input, output) pair
    initial_learning_rate: float
    seed: int

    @property
    def walk_length(self) -> int:
        """The number of items in a walk, which is one more than its steps."""
        return len(self.pair_weights)

    def get_learning_rate(self, block: range) -> float:
        """Return the learning rate for a `block` of walks. It decays linearly to 0."""
        return self.initial_learning_rate * (1 - block.start / self.walk_count)

    def get_random_counter(self, block: range) -> int:
        """Return the first value of the random counter for a `block` of walks."""
        return int(np.random.default_rng([self.seed, block.start]).integers(1 << 62))


def build_plan(
    graph: PrunedGraph, config: EmbeddingConfig, seed: int, is_pretrained: NDArray[np.bool_] | bool = False
) -> SkipGramPlan:
    """Plan a training on `graph`. Items marked in `is_pretrained` start fewer walks, and lower the learning rate."""
    full_weights = graph.popularity**ORIGIN_EXPONENT
    origin_weights = full_weights * np.where(is_pretrained, REFRESH_WALK_FACTOR, 1)
    walk_count, rate_factor = 0, 1.0
    if item_count := int(np.count_nonzero(full_weights)):
        # A small catalog needs more walks per item and they cost little, so it counts as up to 7 times its size.
        full_walk_count = config.walks_per_item * max(item_count, min(7 * item_count, 30_000), 1_000)
        walk_count = round(full_walk_count * origin_weights.sum() / full_weights.sum())
        rate_factor = (np.where(is_pretrained, REFRESH_RATE_FACTOR, 1) * origin_weights).sum() / origin_weights.sum()
    return SkipGramPlan(
        edges=build_alias_table(graph.offsets, graph.neighbors, graph.weights),
        origins=build_single_row_table(origin_weights),
        negatives=build_single_row_table(graph.popularity**NEGATIVE_EXPONENT),
        walk_count=walk_count,
        pair_weights=_compute_pair_weights(config.steps + 1),
        initial_learning_rate=LEARNING_RATE * float(rate_factor),
        seed=seed,
    )


def initialize_vectors(item_count: int, dimension_count: int, seed: int) -> VectorPair:
    """Return small random input vectors and zero output vectors."""
    inputs = np.random.default_rng(seed).random((item_count, dimension_count), np.float32)
    inputs -= 0.5
    inputs /= 8
    return inputs, np.zeros_like(inputs)


def append_popularity(
    inputs: NDArray[np.float32], outputs: NDArray[np.float32], popularity: NDArray[np.float64]
) -> VectorPair:
    """Append a dimension that adds log popularity to each score, since negative sampling estimates only log lift.

    An item without edges is untrained, so its other dimensions are set to 0.
    """
    bias = POPULARITY_EXPONENT * np.log((popularity + 1) / (popularity.sum() + 1))
    inputs = np.column_stack([inputs, np.ones(len(bias), np.float32)])
    outputs = np.column_stack([outputs, bias.astype(np.float32)])
    inputs[popularity == 0, :-1] = outputs[popularity == 0, :-1] = 0
    return inputs, outputs


def _compute_pair_weights(walk_length: int) -> NDArray[np.float32]:
    distances = np.abs(np.subtract.outer(np.arange(walk_length), np.arange(walk_length)))
    positive = np.where(distances > 0, DISTANCE_DECAY ** (distances - 1.0), 0)
    negative = positive.sum(axis=1, keepdims=True) * np.full(NEGATIVE_COUNT, NEGATIVE_RATIO / NEGATIVE_COUNT)
    return np.hstack([positive, negative], dtype=np.float32)
