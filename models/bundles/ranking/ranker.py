"""The ranking stage: the forward pass of the trained network, without torch."""

import logging
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.bundles.kernel_math import allocate_aligned
from models.bundles.ranking.features import FEATURES, compute_features
from models.bundles.retrieval.generator import CandidateGenerator, RetrievalResult
from models.registry.artifact import Model
from streams.common.jit import jit_entry, jit_helper

logger = logging.getLogger(__name__)

_ARRAY_NAMES = ("ranker_bounds", "ranker_first", "ranker_second", "ranker_last")  # in a release, by `Ranker` field


class Ranker(NamedTuple):
    """A layer is [output, input + 1], with the bias last. `first_layer` includes the feature standardization."""

    feature_bounds: NDArray[np.float32]  # [2, feature] the minimum and maximum in training; inputs are clipped to them
    first_layer: NDArray[np.float32]
    second_layer: NDArray[np.float32]
    output_layer: NDArray[np.float32]

    def score_candidates(
        self,
        generator: CandidateGenerator,
        retrieval: RetrievalResult,
        content_features: NDArray[Any],
        candidates: NDArray[np.int32],
        retrieval_scores: NDArray[np.float32],
    ) -> NDArray[np.float32]:
        """Return the probability of each of `candidates`; they sum to 1. See `compute_features` for the arguments."""
        features = compute_features(generator, retrieval, content_features, candidates, retrieval_scores)
        return predict_probabilities(self, features)

    def to_model(self) -> Model:
        """Return the arrays and the metadata that `load_ranker` reads."""
        return Model(dict(zip(_ARRAY_NAMES, self, strict=True)), metadata={"features": list(FEATURES)})


def load_ranker(model: Model) -> Ranker | None:
    """Return the ranker of `model`, or None if it has none or was trained on other FEATURES."""
    if model.metadata.get("features") != list(FEATURES):
        if "features" in model.metadata:
            logger.warning("the release's ranker is from another version of cobuy; run `cobuy train bundles --force`")
        return None
    return Ranker(*(np.array(model.arrays[name], np.float32, order="C") for name in _ARRAY_NAMES))


def create_zero_ranker() -> Ranker:
    """Return a ranker that scores all candidates equally, for compiling the kernels before a release exists."""
    shapes = (2, len(FEATURES)), (1, len(FEATURES) + 1), (1, 2), (1, 2)
    return Ranker(*(np.zeros(shape, np.float32) for shape in shapes))


@jit_entry
def predict_probabilities(ranker: Ranker, features: NDArray[np.float32]) -> NDArray[np.float32]:
    """Clip `features`, [feature, candidate], in place, and return the softmax of the network's logits."""
    for feature in range(len(features)):
        low, high = ranker.feature_bounds[0, feature], ranker.feature_bounds[1, feature]
        for column in range(features.shape[1]):
            features[feature, column] = min(max(features[feature, column], low), high)
    zero = np.float32(0)
    hidden = _apply_layer(ranker.second_layer, _apply_layer(ranker.first_layer, features, zero), zero)
    scores: NDArray[np.float32] = _apply_layer(ranker.output_layer, hidden, np.float32(-1e30))[0]
    max_logit, total = np.float32(-1e30), zero
    for logit in scores:
        max_logit = max(max_logit, logit)
    for column, logit in enumerate(scores):
        scores[column] = np.exp(max(logit - max_logit, np.float32(-30)))
        total += scores[column]
    for column in range(len(scores)):
        scores[column] /= total
    return scores


@jit_helper
def _apply_layer(layer: NDArray[np.float32], inputs: NDArray[np.float32], minimum: np.float32) -> NDArray[np.float32]:
    """Return max(weights @ `inputs` + bias, `minimum`), which is a ReLU layer if `minimum` is 0.

    The loops are explicit, and unrolled by 8, because BLAS would wake its thread pool for this small product.
    """
    input_count, column_count = inputs.shape
    outputs = allocate_aligned(len(layer), column_count)
    for unit in range(len(layer)):
        for column in range(column_count):
            outputs[unit, column] = layer[unit, input_count]
        for row in range(0, input_count - 7, 8):
            for column in range(column_count):
                total = outputs[unit, column]
                for offset in range(8):
                    total += layer[unit, row + offset] * inputs[row + offset, column]
                outputs[unit, column] = total
        for row in range(input_count - input_count % 8, input_count):
            for column in range(column_count):
                outputs[unit, column] += layer[unit, row] * inputs[row, column]
        for column in range(column_count):
            outputs[unit, column] = max(outputs[unit, column], minimum)
    return outputs
