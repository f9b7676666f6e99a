import pytest
import torch

from models.common.trainer import TrainingSchedule, fit_network
from tests.support.devices import TORCH_DEVICES


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_early_stopping_restores_the_weights_of_the_best_epoch(device):
    network, validation_losses, biases = torch.nn.Linear(1, 1).to(device), iter([3.0, 1.0, 2.0, 2.0, 0.0]), []

    def compute_validation_loss():
        biases.append(network.bias.item())
        return torch.tensor(next(validation_losses))

    batches, schedule = [torch.ones(1, device=device)], TrainingSchedule(9, 0.1, early_stopping_epochs=2)
    best_epoch = fit_network(
        network, lambda: batches, lambda batch: network(batch).sum(), schedule, compute_validation_loss
    )

    assert best_epoch == 2
    assert len(set(biases)) == 4
    assert network.bias.item() == biases[1]
