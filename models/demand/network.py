"""The demand network: the spatial layers with a head for monthly units. Needs only torch."""

import torch
from torch import Tensor, nn

from models.common.spatial_layers import SpatialArchitecture, SpatialLayers

FACTOR_COUNT = 3  # the region's share, the category's share, and their affinity
FEATURE_NOISE = 0.4  # the standard deviation of training noise, which stops the network from memorizing months
# A graph is an outlier if its absolute error exceeds OUTLIER_ERROR_RATIO times the expected one plus OUTLIER_UNITS.
OUTLIER_ERROR_RATIO, OUTLIER_UNITS = 1.5, 50


class DemandNetwork(nn.Module):
    """Takes a weighted mean of the estimates of each factor of a cell's demand, and corrects their product."""

    def __init__(
        self,
        architecture: SpatialArchitecture,
        neighbor_indices: Tensor,
        log_weights: Tensor,
        feature_count: int,
        estimate_count: int,
    ) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(feature_count, architecture.width), nn.SiLU())
        self.layers = SpatialLayers(architecture, neighbor_indices, log_weights)
        self.output = nn.Linear(architecture.width, FACTOR_COUNT * estimate_count + 2)
        nn.init.zeros_(self.output.weight)  # training starts from the unweighted mean of the estimates
        nn.init.zeros_(self.output.bias)

    def forward(self, features: Tensor, estimates: Tensor) -> tuple[Tensor, Tensor]:
        """Predict from `features`, [region, graph, feature], and `estimates`, [region, graph, factor, estimate].

        Returns:
            The mean, and its expected absolute error as a fraction of it, from 0 to 2. Both are [region, graph].
        """
        if self.training:
            features = features + FEATURE_NOISE * torch.randn_like(features)
        outputs = self.output(self.layers(self.encoder(features)))
        region, category, affinity = (outputs[..., 2:].view_as(estimates).softmax(-1) * estimates).sum(-1).unbind(-1)
        correction = (outputs[..., 0] / 4).tanh().exp()  # damped and bounded, because it overfits most easily
        return region * category * affinity * correction, 2 * outputs[..., 1].sigmoid()


def compute_demand_loss(mean: Tensor, relative_error: Tensor, units: Tensor) -> Tensor:
    """Compute each cell's Poisson loss of `mean`, plus a small Poisson loss of its expected error, [region, graph].

    Cells with a high `relative_error` are down-weighted. So are outlier graphs, as when items change category.
    """
    error, expected_error = (units - mean).abs().detach(), relative_error * mean.detach()
    tolerated_error = OUTLIER_ERROR_RATIO * expected_error.detach().sum(0) + OUTLIER_UNITS
    graph_weights = (tolerated_error / (error.sum(0) + 1e-9)).clamp(max=1) ** 2
    mean_loss = _compute_poisson_loss(mean, units) / (relative_error.detach() + 0.05)
    loss: Tensor = mean_loss + 0.07 * _compute_poisson_loss(expected_error, error)
    return loss * (mean > 0) * graph_weights


def _compute_poisson_loss(mean: Tensor, actual: Tensor) -> Tensor:
    return mean - actual * (mean + 1e-9).log()
