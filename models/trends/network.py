"""DyTGraph (Yuan et al., WSDM 2022), with weights shared between tags. Imports only torch."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MONTH_EFFECT_SCALE = 5.0  # raises the effective learning rate of the month effects, so that they converge first


@dataclass(frozen=True)
class TrendArchitecture:
    width: int = 8  # of embeddings and recurrent states
    head_width: int = 32
    hypergraph_weight: float = 0.5  # the paper's alpha: 0 uses only the bipartite graph, 1 only the hypergraph
    use_graphs: bool = True
    skip_months: int = 3  # the stride of the skip-GRU; 0 disables it
    dropout: float = 0.3


TREND_ABLATIONS = {  # each is evaluated as one network, not as an ensemble
    "one whole network": TrendArchitecture(),
    "bipartite graph only": TrendArchitecture(hypergraph_weight=0.0),
    "hypergraph only": TrendArchitecture(hypergraph_weight=1.0),
    "GRU only": TrendArchitecture(skip_months=0),
    "neither graph": TrendArchitecture(use_graphs=False),
}


class InputSizes(NamedTuple):
    community_count: int
    step_count: int
    tag_feature_count: int
    pair_feature_count: int
    lag_count: int
    threshold_count: int


class TagInputs(NamedTuple):
    """The tags of a batch, at every step."""

    features: Tensor  # [tag, step, feature]
    propagated_features: Tensor  # [tag, step, feature]: the features of all tags, propagated over the hypergraph
    neighbors: Tensor  # [edge]: the communities that bought each tag at each step, in CSR layout
    offsets: Tensor  # [tag × step]: the start of each node's range in `neighbors`


class PairInputs(NamedTuple):
    """The pairs of a batch, at every step or at the last few."""

    tag_rows: Tensor  # [pair]: indices into the batch's TagInputs
    communities: Tensor  # [pair]
    features: Tensor  # [pair, step, feature]
    lags: Tensor  # [pair, step, lag]
    prior_logits: Tensor  # [pair, step]: a heuristic estimate, which an untrained network returns


class DyTGraph(nn.Module):
    """Outputs logits, [pair, step, threshold], that a pair's units exceed each threshold in the month after a step.

    The first threshold is the top list's. The others are auxiliary training targets.
    """

    def __init__(self, sizes: InputSizes, architecture: TrendArchitecture) -> None:
        super().__init__()
        self.architecture, width, head_width = architecture, architecture.width, architecture.head_width
        self.community_embedding = nn.Embedding(sizes.community_count, width)
        self.tag_embedding = nn.Linear(sizes.tag_feature_count, width, bias=False)
        self.neighbor_projection = nn.Linear(width, width, bias=False)
        self.sage = nn.Linear(2 * width, width)
        self.hypergraph = nn.Linear(width, width, bias=False)
        self.sales_convolution = nn.Conv1d(sizes.tag_feature_count, width, 3)
        self.gru = nn.GRU(width, width, batch_first=True)
        self.skip_gru = nn.GRU(width, width, batch_first=True)
        self.state_projection = nn.Linear(width * (1 + architecture.skip_months), width)
        self.autoregression = nn.Linear(sizes.lag_count, 1)
        self.tag_projection = nn.Linear(sizes.tag_feature_count + width, head_width, bias=False)
        self.pair_projection = nn.Linear(sizes.pair_feature_count, head_width)
        self.head = nn.Sequential(nn.SiLU(), nn.Linear(head_width, head_width), nn.SiLU())
        self.output = nn.Linear(head_width, sizes.threshold_count)
        self.month_effects = nn.Parameter(torch.zeros(sizes.community_count, sizes.step_count, sizes.threshold_count))
        nn.init.normal_(self.community_embedding.weight, std=0.1)
        for layer in (self.state_projection, self.autoregression, self.output):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, tags: TagInputs, pairs: PairInputs) -> Tensor:
        step_count = pairs.prior_logits.shape[1]
        state = self._run_recurrence(self._encode_tags(tags))[:, -step_count:]  # [tag, step, width]
        state = F.dropout(state, self.architecture.dropout, self.training)
        affinity = state.index_select(0, pairs.tag_rows) * self.community_embedding(pairs.communities)[:, None]
        tag_hidden = self.tag_projection(torch.cat([tags.features[:, -step_count:], state], -1))
        hidden = self.head(tag_hidden.index_select(0, pairs.tag_rows) + self.pair_projection(pairs.features))
        correction = self.output(hidden) + self.autoregression(pairs.lags)
        logits: Tensor = (pairs.prior_logits + affinity.sum(-1))[..., None] + correction
        if self.training:  # absorbs shocks to a community's whole top list, which would otherwise be fitted by tag
            centered_effects = self.month_effects - self.month_effects.mean(1, keepdim=True)
            logits = logits + MONTH_EFFECT_SCALE * centered_effects.index_select(0, pairs.communities)
        return logits

    def _encode_tags(self, tags: TagInputs) -> Tensor:
        """Apply equations 4 to 12, giving [tag, step, width]. Embeddings derive from features, so new tags have one."""
        sales = F.relu(self.sales_convolution(F.pad(tags.features.mT, (2, 0)))).mT  # causal, over three months
        if not self.architecture.use_graphs:
            return sales
        embeddings = self.tag_embedding(tags.features)
        neighbor_means = F.embedding_bag(tags.neighbors, self.community_embedding.weight, tags.offsets, mode="mean")
        messages = self.neighbor_projection(neighbor_means.view_as(embeddings))
        bipartite = F.normalize(F.relu(self.sage(torch.cat([embeddings, messages], -1))), dim=-1, eps=1e-3)
        hypergraph = F.relu(self.hypergraph(self.tag_embedding(tags.propagated_features)))
        alpha = self.architecture.hypergraph_weight
        return (1 - alpha) * bipartite + alpha * hypergraph + sales

    def _run_recurrence(self, encoded: Tensor) -> Tensor:
        """Apply equations 13 to 15 at every step in one pass. `encoded` and the result are [tag, step, width]."""
        (tag_count, step_count, width), skip = encoded.shape, self.architecture.skip_months
        states = [self.gru(encoded)[0]]
        if skip:
            strided = F.pad(encoded, (0, 0, 0, -step_count % skip)).reshape(tag_count, -1, skip, width).transpose(1, 2)
            skip_states = self.skip_gru(strided.flatten(0, 1))[0]  # [tag × skip, step / skip, width]
            skip_states = skip_states.unflatten(0, (tag_count, skip)).transpose(1, 2).flatten(1, 2)
            states += [F.pad(skip_states, (0, 0, lag, 0))[:, :step_count] for lag in range(skip)]
        state: Tensor = self.state_projection(torch.cat(states, -1))
        return state


class PlainGRU(nn.Module):
    """The paper's baseline: a GRU over a pair's sales level, which is its first feature."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.gru = nn.GRU(1, width, batch_first=True)
        self.output = nn.Linear(width, 1)

    def forward(self, tags: TagInputs, pairs: PairInputs) -> Tensor:
        logits: Tensor = self.output(self.gru(pairs.features[..., :1])[0])
        return logits


def compute_trend_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Compute the weighted binary cross-entropy over the thresholds that `logits` has. `weights` is [pair, step]."""
    return F.binary_cross_entropy_with_logits(logits, labels[..., : logits.shape[-1]], weights[..., None])
