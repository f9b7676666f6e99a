"""The message-passing layers of the spatial graph neural network (SGNN) over regions. Imports only torch.

Listings models store the `SpatialArchitecture` fields and the names of these modules' attributes: do not rename them.
"""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional as F


@dataclass(frozen=True)
class SpatialArchitecture:
    width: int = 32
    layers: int = 3
    spatial_weights: bool = True  # if false, a neighbor's weight ignores its distance
    attention: bool = True  # if false, a neighbor's weight ignores its state
    messages: bool = True  # if false, a region receives only its own state


SPATIAL_ABLATIONS = {
    "no spatial weights": SpatialArchitecture(spatial_weights=False),
    "no attention": SpatialArchitecture(attention=False),
    "no neighbours": SpatialArchitecture(messages=False),
}


class SpatialAttention(nn.Module):
    """Computes Σⱼ αᵢⱼ·hⱼ over a region's neighbors, where αᵢⱼ = softmaxⱼ(LeakyReLU(aᵀ[Whᵢ ‖ Whⱼ]) − δ·dᵢⱼ)."""

    def __init__(self, architecture: SpatialArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.score = nn.Linear(architecture.width, 2, bias=False)  # aᵀW, for the receiver and for the sender

    def forward(self, state: Tensor, neighbor_indices: Tensor, log_weights: Tensor) -> Tensor:
        """`state` and the result are [region, graph, width]; `log_weights` is −δ·d, [region, neighbor]."""
        if not self.architecture.messages:
            return state
        if not self.architecture.spatial_weights:
            log_weights = log_weights.masked_fill(log_weights.isfinite(), 0)
        logits = log_weights[..., None]  # [region, neighbor, graph]
        if self.architecture.attention:
            receiver, sender = self.score(state).unbind(-1)
            logits = logits + F.leaky_relu(receiver[:, None] + _gather_neighbors(sender, neighbor_indices), 0.2)
        return (logits.softmax(1)[..., None] * _gather_neighbors(state, neighbor_indices)).sum(1)


class SpatialLayers(nn.Module):
    """Residual message-passing layers. `neighbor_indices` and `log_weights` are the arrays of a `RegionGraph`."""

    index: Tensor
    log_weight: Tensor

    def __init__(self, architecture: SpatialArchitecture, neighbor_indices: Tensor, log_weights: Tensor) -> None:
        super().__init__()
        width, layers = architecture.width, range(architecture.layers)
        self.register_buffer("index", neighbor_indices)
        self.register_buffer("log_weight", log_weights)
        self.attend = nn.ModuleList(SpatialAttention(architecture) for _ in layers)
        self.own = nn.ModuleList(nn.Linear(width, width) for _ in layers)  # projects the region's state
        self.heard = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in layers)  # projects the message
        self.attend_last = SpatialAttention(architecture)

    def forward(self, state: Tensor) -> Tensor:
        """`state` and the result are [region, graph, width]: a batch of graphs over the same regions."""
        for attend, project_state, project_message in zip(self.attend, self.own, self.heard, strict=True):
            state = state + F.silu(project_state(state) + project_message(attend(state, self.index, self.log_weight)))
        message: Tensor = self.attend_last(state, self.index, self.log_weight)
        return state + message  # the residual readout, hᵢ + Σⱼ αᵢⱼ·hⱼ


def _gather_neighbors(values: Tensor, neighbor_indices: Tensor) -> Tensor:
    """Map [region, ...] to [region, neighbor, ...]."""
    return values.index_select(0, neighbor_indices.flatten()).view(*neighbor_indices.shape, *values.shape[1:])
