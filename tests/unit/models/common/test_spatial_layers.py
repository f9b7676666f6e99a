import math

import pytest
import torch

from models.common.spatial_layers import SpatialArchitecture, SpatialAttention, SpatialLayers

CHAIN_NEIGHBORS = torch.tensor([[region, min(region + 1, 6)] for region in range(7)])


@pytest.mark.parametrize(("spatial_weights", "attention"), [(True, True), (False, True), (True, False)])
def test_attention_matches_the_formula_for_each_region(spatial_weights, attention):
    torch.manual_seed(0)
    layer = SpatialAttention(SpatialArchitecture(width=4, spatial_weights=spatial_weights, attention=attention))
    state, indices = torch.randn(3, 2, 4), torch.tensor([[0, 1, 2], [1, 2, 0], [2, 0, 2]])
    log_weights = torch.tensor([[0, -1, -2], [0, -0.5, -3], [0, -1, -math.inf]])
    receiver, sender = layer.score.weight
    for region in range(3):
        neighbor_states = state[indices[region], 1]
        scores = state[region, 1] @ receiver + neighbor_states @ sender
        weights = (torch.maximum(scores, 0.2 * scores) * attention).exp()
        weights = weights * (log_weights[region].exp() if spatial_weights else log_weights[region].isfinite())
        expected = weights @ neighbor_states / weights.sum()
        torch.testing.assert_close(layer(state, indices, log_weights)[region, 1], expected)


@pytest.mark.parametrize(("messages", "reached_count"), [(True, 5), (False, 1)])
def test_receptive_field_is_four_hops_within_one_graph(messages, reached_count):
    torch.manual_seed(0)
    state = torch.randn(7, 2, 32, requires_grad=True)
    layers = SpatialLayers(SpatialArchitecture(messages=messages), CHAIN_NEIGHBORS, torch.zeros(7, 2))
    layers(state)[0, 0].sum().backward()
    assert state.grad[:, 0].any(1).tolist() == [True] * reached_count + [False] * (7 - reached_count)
    assert not state.grad[:, 1].any()
