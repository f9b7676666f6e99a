"""Ranker training examples, made by replaying orders through the retrieval and feature code that serves lookups."""

from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.bundles.data.baskets import Baskets
from models.bundles.data.cases import iter_replay_batches, sample_cases
from models.bundles.ranking.features import FEATURES, compute_features
from models.bundles.retrieval.generator import MAX_VECTOR_QUERY_ITEMS, RANKED_CANDIDATES, CandidateGenerator
from models.bundles.retrieval.top_k import select_top_k

TOP_CANDIDATES, SAMPLED_CANDIDATES = 16, 24  # per example; see `_sample_candidates`
SHORT_CART_SHARE = 0.1
PADDING_OFFSET = -1e4  # removes a padding column from the softmax


class RankingExamples(NamedTuple):
    features: NDArray[np.float16]  # [cart, candidate, feature]
    offsets: NDArray[np.float32]  # [cart, candidate] log of the inverse sampling probability, or PADDING_OFFSET
    targets: NDArray[np.float32]  # [cart, candidate] 1 / the number of hidden items for a hidden item, otherwise 0


def generate_examples(
    generator: CandidateGenerator,
    content_features: NDArray[Any],
    baskets: Baskets,
    carts_per_order: float,
    rng: np.random.Generator,
    report_progress: Callable[[float], None],
) -> RankingExamples:
    """Return examples from `baskets`, and add each batch of them to `generator` after its carts were queried.

    A cart with no hidden item among its candidates has no gradient, so it is dropped.
    """
    cases = sample_cases(baskets, carts_per_order, SHORT_CART_SHARE, rng)
    short_carts = [case.cart for case in chain.from_iterable(cases) if len(case.cart) <= MAX_VECTOR_QUERY_ITEMS]
    generator.find_vector_neighbors(np.unique(np.concatenate([np.empty(0, np.int32), *short_carts])))  # one batch
    shape = (sum(map(len, cases)), TOP_CANDIDATES + SAMPLED_CANDIDATES)
    features = np.zeros((*shape, len(FEATURES)), np.float16)
    offsets, targets = np.full(shape, PADDING_OFFSET, np.float32), np.zeros(shape, np.float32)
    is_hidden, row = np.zeros(len(content_features), np.bool_), 0
    for start, end in iter_replay_batches(baskets):
        for case in chain.from_iterable(cases[start:end]):
            retrieval = generator.retrieve(case.cart)
            top = select_top_k(retrieval.candidates.scores, RANKED_CANDIDATES)
            candidates, scores = retrieval.candidates.items[top], retrieval.candidates.scores[top]
            is_hidden[case.hidden] = True
            is_positive = is_hidden[candidates]
            is_hidden[case.hidden] = False
            if is_positive.any():
                sampled, sample_offsets = _sample_candidates(is_positive, scores, rng)
                all_features = compute_features(generator, retrieval, content_features, candidates, scores)
                features[row, : len(sampled)] = all_features.T[sampled]
                offsets[row, : len(sampled)] = sample_offsets
                targets[row, : len(sampled)] = is_positive[sampled] / len(case.hidden)
                row += 1
        batch = baskets.slice_orders(start, end)
        generator.replace_orders(batch.keys, batch)
        report_progress(end / len(baskets))
    return RankingExamples(features[:row], offsets[:row], targets[:row])


def _sample_candidates(
    is_positive: NDArray[np.bool_], retrieval_scores: NDArray[np.float32], rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return the indices and the offsets of an example's candidates.

    They are the TOP_CANDIDATES by `retrieval_scores`, then SAMPLED_CANDIDATES more: the other positives in up to half
    of those columns, and a uniform sample of the other negatives.
    """
    by_score = np.argsort(-retrieval_scores)
    top, remaining = by_score[:TOP_CANDIDATES], by_score[TOP_CANDIDATES:]
    included = np.concatenate([top, remaining[is_positive[remaining]][: SAMPLED_CANDIDATES // 2]])
    negatives = remaining[~is_positive[remaining]]
    sampled = rng.permutation(negatives)[: TOP_CANDIDATES + SAMPLED_CANDIDATES - len(included)]
    offsets = np.zeros(len(included) + len(sampled))
    offsets[len(included) :] = np.log(max(len(negatives), 1) / max(len(sampled), 1))
    return np.concatenate([included, sampled]), offsets
