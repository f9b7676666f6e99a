import pytest
import torch

from models.trends.network import (
    TREND_ABLATIONS,
    DyTGraph,
    InputSizes,
    PairInputs,
    TagInputs,
    TrendArchitecture,
    compute_trend_loss,
)
from tests.support.devices import requires_gpu

SIZES = InputSizes(
    community_count=3, step_count=7, tag_feature_count=4, pair_feature_count=5, lag_count=12, threshold_count=2
)


def build_random_network(architecture, device="cpu"):
    """Return a network with nonzero weights, and inputs for two tags in three communities."""
    torch.manual_seed(0)
    network = DyTGraph(SIZES, architecture)
    for weights in network.parameters():
        torch.nn.init.normal_(weights, std=0.3)
    tags = torch.randn(2, 7, 4), torch.randn(2, 7, 4), torch.randint(3, (28,)), torch.arange(14) * 2
    pairs = torch.arange(6) // 3, torch.arange(6) % 3, torch.randn(6, 7, 5), torch.randn(6, 7, 12), torch.randn(6, 7)
    return (
        network.to(device).eval(),
        TagInputs(*(tensor.to(device) for tensor in tags)),
        PairInputs(*(tensor.to(device) for tensor in pairs)),
    )


def test_network_is_causal_over_steps():
    network, tags, pairs = build_random_network(TrendArchitecture())
    before = network(tags, pairs)
    tags.features[:, 4] += 1
    tags.propagated_features[:, 4] += 1
    assert (network(tags, pairs) != before).any(0).any(-1).tolist() == [False] * 4 + [True] * 3


@pytest.mark.parametrize(
    ("name", "expected_untrained"),
    [
        ("one whole network", set()),
        ("bipartite graph only", {"hypergraph"}),
        ("hypergraph only", {"neighbor_projection", "sage"}),
        ("GRU only", {"skip_gru"}),
        ("neither graph", {"tag_embedding", "neighbor_projection", "sage", "hypergraph"}),
    ],
)
def test_only_ablated_layers_have_no_gradient(name, expected_untrained):
    network, tags, pairs = build_random_network(TREND_ABLATIONS[name])
    compute_trend_loss(network.train()(tags, pairs), torch.rand(6, 7, 2), torch.ones(6, 7)).backward()
    untrained = {
        parameter_name.split(".")[0]
        for parameter_name, weights in network.named_parameters()
        if weights.grad is None or not weights.grad.any()
    }
    assert untrained == expected_untrained


def test_training_step_reads_no_value_from_the_device():
    network, tags, pairs = build_random_network(TrendArchitecture(), "meta")  # reading a meta tensor raises
    loss = compute_trend_loss(network.train()(tags, pairs), pairs.features[..., :2], pairs.prior_logits)
    loss.backward()
    assert loss.is_meta and network.output.weight.grad.is_meta


@requires_gpu
def test_gpu_output_matches_cpu_output():
    on_cpu, on_gpu = (
        network(*inputs)
        for network, *inputs in (build_random_network(TrendArchitecture(), device) for device in ("cpu", "cuda"))
    )
    torch.testing.assert_close(on_gpu.cpu(), on_cpu, atol=1e-2, rtol=1e-2)
