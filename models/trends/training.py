"""Trains trend networks on a shop's history, and predicts each pair's probability of being on its next top list."""

from collections.abc import Callable, Iterator
from itertools import count, islice
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from models.common.ensemble import predict_ensemble_mean
from models.common.job import JobContext
from models.common.monthly import MONTHS_PER_YEAR, FloatArray
from models.common.trainer import TrainingSchedule, fit_network
from models.trends.features import THRESHOLD_MULTIPLES, TrendFeatures, propagate_over_hypergraph
from models.trends.network import (
    DyTGraph,
    InputSizes,
    PairInputs,
    PlainGRU,
    TagInputs,
    TrendArchitecture,
    compute_trend_loss,
)
from models.trends.sales import TagSales

ENSEMBLE_SIZE = 4
SCHEDULE = TrainingSchedule(epochs=20, learning_rate=0.01, weight_decay=0.2)  # the epochs divide the updates evenly
MIN_UPDATES, MAX_UPDATES = 60, 300  # per network
EXAMPLES_PER_UPDATE = 150  # a small shop gets few updates, which keeps its forecast close to the prior
TRAINING_BATCH_PAIRS, PREDICTION_BATCH_PAIRS = 256, 8_192
MAX_TRAINING_PAIRS = 32_000  # with sales; more are sampled
UNSOLD_PAIR_RATIO = 0.25  # sampled pairs without sales, per sampled pair with sales


class TrendBatch(NamedTuple):
    tags: TagInputs
    pairs: PairInputs
    labels: Tensor  # [pair, step, threshold]
    weights: Tensor  # [pair, step]


class TrendTrainer:
    """Computes a shop's training examples once, and trains any number of networks on them."""

    def __init__(self, sales: TagSales, context: JobContext) -> None:
        self._sales, self._context = sales, context
        self._features = features = TrendFeatures(sales)
        self._pairs, sampling_weights = sample_pairs(sales, np.random.default_rng(context.seed))
        self._labels, label_weights = features.compute_labels(self._pairs)
        weights = label_weights * sampling_weights[:, None]
        self._weights = weights / max(weights.mean(), 1e-9)
        pair_features, self._lags, self._prior_logits = features.compute_pair_features(self._pairs, features.step_count)
        self._standardize_pairs = _fit_standardizer(pair_features[label_weights > 0])
        self._pair_features = self._standardize_pairs(pair_features)
        standardize_tags = _fit_standardizer(features.tag_features[:, :-1][features.is_active[:, :-1]])
        self._tag_features = standardize_tags(features.tag_features)
        nodes = self._tag_features.reshape(-1, self._tag_features.shape[-1])
        self._propagated = propagate_over_hypergraph(features.hypergraph, nodes).reshape(self._tag_features.shape)

    def predict_with_dytgraph(
        self, pairs: NDArray[np.int64], architecture: TrendArchitecture, ensemble_size: int = ENSEMBLE_SIZE
    ) -> FloatArray:
        """Train `ensemble_size` DyTGraph networks, and return their mean probability for each of `pairs`."""
        sizes = InputSizes(
            community_count=len(self._sales.communities),
            step_count=self._features.step_count,
            tag_feature_count=self._tag_features.shape[-1],
            pair_feature_count=self._pair_features.shape[-1],
            lag_count=MONTHS_PER_YEAR,
            threshold_count=len(THRESHOLD_MULTIPLES),
        )
        networks = [
            self._train_network(lambda: DyTGraph(sizes, architecture), index, ensemble_size)
            for index in range(ensemble_size)
        ]
        return self._predict_probabilities(networks, pairs, step_count=1)

    def predict_with_plain_gru(self, pairs: NDArray[np.int64]) -> FloatArray:
        """Train the baseline network, and return its probability for each of `pairs`."""
        return self._predict_probabilities([self._train_network(PlainGRU)], pairs, self._features.step_count)

    def _train_network(
        self, create_network: Callable[[], nn.Module], member_index: int = 0, ensemble_size: int = 1
    ) -> nn.Module:
        rng = np.random.default_rng([self._context.seed, member_index])
        torch.manual_seed(int(rng.integers(1 << 31)))
        network = create_network().to(self._context.device)
        batches = list(self._iter_batches(rng))
        batch_cycle = (batches[index] for _ in count() for index in rng.permutation(len(batches)))
        update_count = int(np.clip(np.count_nonzero(self._weights) // EXAMPLES_PER_UPDATE, MIN_UPDATES, MAX_UPDATES))
        fit_network(
            network,
            lambda: islice(batch_cycle, update_count // SCHEDULE.epochs),
            lambda batch: compute_trend_loss(network(batch.tags, batch.pairs), batch.labels, batch.weights),
            SCHEDULE,
            report_progress=self._context.track_step("Learning trends", member_index, ensemble_size),
        )
        return network

    def _iter_batches(self, rng: np.random.Generator) -> Iterator[TrendBatch]:
        """Shuffle by tag and keep its pairs adjacent, so that one pass of the graph and GRU layers serves them all."""
        tags, _, _ = self._sales.split_pairs(self._pairs)
        order = np.argsort(rng.permutation(len(self._tag_features))[tags], kind="stable")
        for rows in np.array_split(order, ceil(len(order) / TRAINING_BATCH_PAIRS)):
            arrays = (array[rows] for array in (self._pair_features, self._lags, self._prior_logits))
            inputs = self._build_inputs(self._pairs[rows], *arrays)
            yield TrendBatch(*inputs, *self._copy_to_device(self._labels[rows], self._weights[rows]))

    def _build_inputs(self, pairs: NDArray[np.int64], *pair_arrays: FloatArray) -> tuple[TagInputs, PairInputs]:
        """Build the network's inputs for `pairs`. `pair_arrays` are their standardized features, lags and priors."""
        pair_tags, communities, _ = self._sales.split_pairs(pairs)
        tags, tag_rows = np.unique(pair_tags, return_inverse=True)
        step_count = self._features.step_count
        graph = self._features.bipartite_graph[(tags[:, None] * step_count + np.arange(step_count)).ravel()]
        edges = graph.indices.astype(np.int32), graph.indptr[:-1].astype(np.int32)
        return (
            TagInputs(*self._copy_to_device(self._tag_features[tags], self._propagated[tags], *edges)),
            PairInputs(*self._copy_to_device(tag_rows, communities, *pair_arrays)),
        )

    def _copy_to_device(self, *arrays: NDArray[np.generic]) -> list[Tensor]:
        return [torch.from_numpy(array).to(self._context.device) for array in arrays]

    def _predict_probabilities(
        self, networks: list[nn.Module], pairs: NDArray[np.int64], step_count: int
    ) -> FloatArray:
        def iter_inputs() -> Iterator[tuple[TagInputs, PairInputs]]:
            for batch in np.array_split(pairs, ceil(len(pairs) / PREDICTION_BATCH_PAIRS)):
                features, lags, prior_logits = self._features.compute_pair_features(batch, step_count)
                yield self._build_inputs(batch, self._standardize_pairs(features), lags, prior_logits)

        return predict_ensemble_mean(networks, iter_inputs(), lambda logits: logits[:, -1, 0].sigmoid())


def sample_pairs(sales: TagSales, rng: np.random.Generator) -> tuple[NDArray[np.int64], FloatArray]:
    """Sample the training pairs. Also return their inverse sampling rates, which keep the probabilities calibrated."""
    has_sales = np.diff(sales.units.indptr) > 0
    sold, unsold = np.flatnonzero(has_sales), np.flatnonzero(~has_sales)
    sold_count = min(len(sold), MAX_TRAINING_PAIRS)
    strata = [(sold, sold_count), (unsold, min(len(unsold), int(sold_count * UNSOLD_PAIR_RATIO) + 1))]
    pairs = np.concatenate([rng.choice(stratum, size, replace=False) for stratum, size in strata])
    weights = np.concatenate([np.full(size, len(stratum) / max(size, 1), np.float32) for stratum, size in strata])
    return pairs, weights


def _fit_standardizer(examples: FloatArray) -> Callable[[FloatArray], FloatArray]:
    """Fit z-scores to `examples`, [example, feature]. A feature that is constant in them always maps to zero."""
    examples = examples if len(examples) else np.zeros((1, examples.shape[1]), np.float32)
    mean, deviation = (statistic(examples, 0, np.float64).astype(np.float32) for statistic in (np.mean, np.std))
    scale = np.where(deviation > 1e-4, 1 / np.maximum(deviation, 0.1), 0).astype(np.float32)
    return lambda features: (features - mean) * scale
