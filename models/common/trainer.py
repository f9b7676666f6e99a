"""The training loop of every network: AdamW, cosine learning rate decay and early stopping."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class TrainingSchedule:
    epochs: int
    learning_rate: float
    weight_decay: float = 0.0
    early_stopping_epochs: int = 3  # stop after this many epochs without a lower validation loss


def fit_network[Batch](
    network: nn.Module,
    generate_batches: Callable[[], Iterable[Batch]],
    compute_loss: Callable[[Batch], Tensor],
    schedule: TrainingSchedule,
    compute_validation_loss: Callable[[], Tensor] | None = None,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> int:
    """Train `network` in place. Return the number of the epoch whose weights it ends with.

    `generate_batches` yields one epoch of batches on the network's device. With `compute_validation_loss`, training
    stops early and restores the weights of the best epoch. The host waits for the device at most once per epoch.
    """
    optimizer = torch.optim.AdamW(
        network.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, schedule.epochs)
    best_loss, best_epoch, best_weights = math.inf, schedule.epochs, None
    for epoch in range(1, schedule.epochs + 1):
        network.train()
        for batch in generate_batches():
            optimizer.zero_grad()
            compute_loss(batch).backward()
            optimizer.step()
        scheduler.step()
        network.eval()
        report_progress(epoch / schedule.epochs)
        if compute_validation_loss is None:
            continue
        with torch.no_grad():
            validation_loss = compute_validation_loss().item()
        if validation_loss < best_loss:
            best_loss, best_epoch, best_weights = validation_loss, epoch, copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= schedule.early_stopping_epochs:
            break
    report_progress(1.0)
    if best_weights is not None:
        network.load_state_dict(best_weights)
    return best_epoch
