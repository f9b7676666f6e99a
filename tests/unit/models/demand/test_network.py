import torch

from models.demand.network import compute_demand_loss


def test_loss_is_minimized_by_the_mean_and_not_the_median():
    forecasts, units = torch.tensor([0.5, 1.9, 2.1], requires_grad=True), torch.tensor([[0.0], [0], [0], [8]])
    compute_demand_loss(forecasts.expand(4, -1), torch.ones(4, 3), units).sum().backward()
    assert forecasts.grad.sign().tolist() == [-1, -1, 1]


def test_outlier_graph_has_a_smaller_gradient_than_a_regular_one():
    mean, units = torch.full((10, 2), 1_000.0, requires_grad=True), torch.tensor([1_100.0, 3_000.0]).expand(10, 2)
    compute_demand_loss(mean, torch.full((10, 2), 0.1), units).sum().backward()
    regular_gradient, outlier_gradient = -mean.grad[0]
    assert 0 < outlier_gradient < regular_gradient
