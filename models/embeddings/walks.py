"""Weighted random walks and their negative samples, on the CPU."""

import numpy as np
from numpy.typing import NDArray

from models.embeddings.alias_table import AliasTable, sample_items
from models.embeddings.plan import NEGATIVE_COUNT, SkipGramPlan


def generate_walks(edges: AliasTable, origins: NDArray[np.int32], step_count: int, counter: int) -> NDArray[np.int32]:
    """Return one walk from each of `origins`, [origin, step_count + 1]. The random counter starts at `counter`."""
    visited = [origins]
    for step in range(step_count):
        visited.append(sample_items(edges, visited[-1], counter + step * len(origins)))
    return np.stack(visited, axis=1)


def generate_samples(plan: SkipGramPlan, block: range) -> NDArray[np.int32]:
    """Return the items of each walk in `block`, followed by its negatives: [walk, position + negative]."""
    walk_count, counter = len(block), plan.get_random_counter(block)
    origins = sample_items(plan.origins, np.zeros(walk_count, np.int32), counter)
    negatives = sample_items(plan.negatives, np.zeros(walk_count * NEGATIVE_COUNT, np.int32), counter + walk_count)
    walks = generate_walks(plan.edges, origins, plan.walk_length - 1, counter + walk_count + len(negatives))
    return np.hstack([walks, negatives.reshape(walk_count, -1)])
