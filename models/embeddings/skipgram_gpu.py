"""Random walks and skip-gram on a GPU, in torch. The host queues the steps and never waits for one."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.embeddings.alias_table import RESOLUTION
from models.embeddings.parallel import split_range
from models.embeddings.plan import NEGATIVE_COUNT, SkipGramPlan

MAX_BATCH_SIZE = 1 << 17  # walks in a gradient step
MIN_STEP_COUNT = 200
MAX_CONCURRENT_UPDATES = 8  # of one vector in a step; beyond this they are scaled down


def train_vectors(inputs: NDArray[np.float32], outputs: NDArray[np.float32], plan: SkipGramPlan, device: str) -> None:
    """Train `inputs` and `outputs`, each [item, dimension], in place on `device`."""
    generator = torch.Generator(device).manual_seed(plan.seed)
    edges, origins, negatives, (device_inputs, device_outputs, pair_weights) = (
        [torch.from_numpy(array).to(device) for array in arrays]
        for arrays in (plan.edges, plan.origins, plan.negatives, (inputs, outputs, plan.pair_weights))
    )
    batch_size = min(max(plan.walk_count // MIN_STEP_COUNT, 1), MAX_BATCH_SIZE)
    for block in split_range(plan.walk_count, MAX_BATCH_SIZE):
        zeros = torch.zeros(len(block), dtype=torch.int32, device=device)
        columns = [sample_items(origins, zeros, generator)]
        for _ in range(plan.walk_length - 1):
            columns.append(sample_items(edges, columns[-1], generator))
        columns.append(sample_items(negatives, zeros[:, None].expand(-1, NEGATIVE_COUNT), generator))
        for index, samples in enumerate(torch.column_stack(columns).split(batch_size)):
            pair_rates = pair_weights * plan.get_learning_rate(block[index * batch_size :])
            update_vectors(device_inputs, device_outputs, samples, pair_rates)
    inputs[:], outputs[:] = device_inputs.cpu().numpy(), device_outputs.cpu().numpy()


def sample_items(table: list[Tensor], rows: Tensor, generator: torch.Generator) -> Tensor:
    """Sample one item from each of `rows` of an alias table."""
    offsets, slots = table
    slot_bits, item_bits = torch.randint(RESOLUTION, (2, *rows.shape), generator=generator, device=rows.device)
    start = offsets[rows]
    slot = slots[start + slot_bits * (offsets[rows + 1] - start) // RESOLUTION]
    return torch.where(item_bits < slot[..., 2], slot[..., 0], slot[..., 1])


def update_vectors(inputs: Tensor, outputs: Tensor, samples: Tensor, pair_rates: Tensor) -> None:
    """Take one gradient step for all rows of `samples`, [walk, position + negative]."""
    walks = samples[:, : len(pair_rates)]
    input_rows, output_rows = inputs[walks], outputs[samples]
    gradients = (input_rows @ output_rows.mT).sigmoid_().neg_()  # [walk, position, position + negative]
    gradients[:, :, : len(pair_rates)] += 1
    gradients *= pair_rates * (walks[:, :, None] != samples[:, None, :])
    _add_gradients(inputs, walks, gradients, output_rows)
    _add_gradients(outputs, samples, gradients.mT, input_rows)


def _add_gradients(vectors: Tensor, items: Tensor, gradients: Tensor, counterparts: Tensor) -> None:
    """Damp the updates of a popular item: it is in thousands of a step's walks, and their sum would overshoot."""
    flat_items = items.flatten()
    visit_counts = vectors.new_zeros(len(vectors)).index_add_(0, flat_items, vectors.new_ones(len(flat_items)))
    damping = (MAX_CONCURRENT_UPDATES / visit_counts[items]).clamp_(max=1)
    vectors.index_add_(0, flat_items, ((gradients * damping[:, :, None]) @ counterparts).flatten(0, 1))
