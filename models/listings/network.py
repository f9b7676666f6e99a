"""The listings network: the spatial layers with a head for one listing. Needs only torch."""

from dataclasses import dataclass
from math import log

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.common.spatial_layers import SpatialArchitecture, SpatialLayers
from models.listings.config import LABEL_COLUMNS, NUMERIC_COLUMNS, TEXT_WORD_LIMITS

TOKEN_WIDTH = 16
TOKEN_DROPOUT = 0.2
TOKEN_GROUP_SIZES = [len(LABEL_COLUMNS), *TEXT_WORD_LIMITS.values()]  # slots; each group is pooled separately


class ListingNetwork(nn.Module):
    """Combines a listing's tokens and numbers with the state of its region in its category's graph.

    Models store the names of this module's attributes: do not rename them.
    """

    def __init__(
        self,
        architecture: SpatialArchitecture,
        neighbor_indices: Tensor,
        log_weights: Tensor,
        vocabulary_size: int,
        region_feature_count: int,
    ) -> None:
        super().__init__()
        width = architecture.width
        self.encode_map = nn.Sequential(nn.Linear(region_feature_count, width), nn.SiLU())
        self.layers = SpatialLayers(architecture, neighbor_indices, log_weights)
        self.embed = nn.Embedding(vocabulary_size + 1, TOKEN_WIDTH, padding_idx=0)
        with torch.no_grad():
            self.embed.weight *= 0.05
        listing_width = len(TOKEN_GROUP_SIZES) * TOKEN_WIDTH + 2 * len(NUMERIC_COLUMNS)
        self.read_out = nn.Sequential(nn.Linear(listing_width + width, 2 * width), nn.SiLU(), nn.Linear(2 * width, 1))

    def forward(self, region_features: Tensor, regions: Tensor, tokens: Tensor, numbers: Tensor) -> Tensor:
        """`region_features` is [region, graph, feature]. The other inputs and the output are [graph, listing, ...]."""
        states = self.layers(self.encode_map(region_features)).transpose(0, 1)
        region_states = states.gather(1, regions[..., None].expand(-1, -1, states.shape[-1]))
        if self.training:
            tokens = tokens * (torch.rand_like(tokens, dtype=torch.float32) > TOKEN_DROPOUT)
        pooled = [
            self.embed(group).sum(-2) / (group > 0).sum(-1, keepdim=True).clamp(min=1).sqrt()
            for group in tokens.split(TOKEN_GROUP_SIZES, -1)
        ]
        outputs: Tensor = self.read_out(torch.cat([region_states, *pooled, numbers], -1))
        return outputs[..., 0]


@dataclass(frozen=True)
class LinkFunction:
    """Relates network outputs to the target: logistic for a probability, log for a count. Output 0 maps to `mean`."""

    mean: float  # of the training targets
    is_probability: bool

    def compute_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the negative log-likelihood of each target."""
        if self.is_probability:
            return F.binary_cross_entropy_with_logits(self._to_link_scale(outputs), targets, reduction="none")
        return F.poisson_nll_loss(self._to_link_scale(outputs), targets / max(self.mean, 1e-9), reduction="none")

    def compute_scores(self, outputs: Tensor) -> Tensor:
        """Return the expected value of each target, as float64 on the CPU."""
        values = self._to_link_scale(outputs)
        return (values.sigmoid() if self.is_probability else self.mean * values.exp()).cpu().double()

    def _to_link_scale(self, outputs: Tensor) -> Tensor:
        """Return logits, or the logarithms of the ratios to `mean`, bounded to ±8."""
        if self.is_probability:
            return outputs + log((self.mean + 1e-6) / (1 - self.mean + 1e-6))
        return 8 * (outputs / 8).tanh()
