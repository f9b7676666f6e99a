from dataclasses import replace

import numpy as np
import pytest
import torch

from models.bundles.ranking.features import FEATURES
from models.bundles.ranking.ranker import create_zero_ranker, load_ranker, predict_probabilities
from models.bundles.training.network import RankerNetwork
from models.bundles.training.ranker_fitting import export_ranker


@pytest.mark.parametrize("candidate_count", [1, 37, 160])
def test_inference_matches_the_torch_network(candidate_count):
    torch.manual_seed(0)
    network, mean, std = RankerNetwork(len(FEATURES)), torch.randn(len(FEATURES)), torch.rand(len(FEATURES)) + 0.1
    features = 3 * torch.randn(candidate_count, len(FEATURES))
    bounds = torch.tensor([[-5.0], [5.0]]).repeat(1, len(FEATURES))
    expected = network((features.clamp(-5, 5) - mean) / std).softmax(0).detach().numpy()
    actual = predict_probabilities(export_ranker(network, mean, std, bounds), np.ascontiguousarray(features.numpy().T))
    assert actual == pytest.approx(expected, rel=1e-3, abs=1e-7)


def test_ranker_trained_on_other_features_is_ignored_with_a_warning(caplog):
    model = create_zero_ranker().to_model()
    assert load_ranker(model) is not None
    assert load_ranker(replace(model, metadata={"features": list(FEATURES[1:])})) is None
    assert "cobuy train bundles --force" in caplog.text
