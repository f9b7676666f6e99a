from dataclasses import replace
from datetime import timedelta
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from models.bundles.job import BundleJob
from models.bundles.ranking.features import FEATURES
from models.bundles.ranking.ranker import load_ranker
from models.bundles.training import cooccurrence, pipeline
from models.bundles.training.pipeline import train_model
from models.common.job import JobContext, RecommenderEvaluator
from streams.common.errors import InsufficientDataError
from streams.common.time import DAY
from tests.support import synthetic_shop
from tests.support.shops import build_snapshot, make_order
from tests.support.synthetic_shop import CONFIG, START_TIME


def test_no_feature_leaks_the_order_that_it_predicts(monkeypatch):
    """In uniformly random orders, only a leak can separate the hidden items from the other candidates."""
    rng, fit_ranker = np.random.default_rng(0), Mock(wraps=pipeline.fit_ranker)
    times = [(START_TIME + timedelta(hours=hour)).isoformat() for hour in range(1_200)]
    orders = [
        make_order(str(index), *map(str, rng.choice(150, 8, replace=False)), time=time)
        for index, time in enumerate(times)
    ]
    monkeypatch.setattr(pipeline, "fit_ranker", fit_ranker)
    train_model(build_snapshot(orders), CONFIG, JobContext())
    features, offsets, targets = map(np.concatenate, zip(*fit_ranker.call_args.args[0], strict=True))
    negatives = np.exp(offsets) * (targets == 0)
    negatives *= targets.sum(axis=1, keepdims=True) / negatives.sum(axis=1, keepdims=True)
    positive_means, negative_means = (
        np.einsum("ij,ijk", weights / weights.sum(), features, dtype=float) for weights in (targets, negatives)
    )
    effect_sizes = np.abs(positive_means - negative_means) / (features[targets > 0].std(axis=0, dtype=float) + 0.01)
    assert len(targets) > 1_000
    assert effect_sizes.max() < 0.15, FEATURES[effect_sizes.argmax()]


def test_release_is_written_under_the_stored_names():
    model = synthetic_shop.train_release().model
    assert set(model.arrays) == {
        *("ranker_bounds", "ranker_first", "ranker_second", "ranker_last", "inputs", "outputs"),
        *("link_starts", "link_items", "link_weights", "category_lifts", "head_weights", "head_support"),
    }
    assert set(model.tables) == {"linked_items", "linked_categories", "head_items", "embedded_items"}
    assert set(model.metadata) == {
        "features",
        "ranker_time",
        "ranker_orders",
        "ranker_variants",
        "head_time",
        "graph_orders",
    }
    assert load_ranker(model) is not None


def test_retraining_reuses_a_recent_ranker_and_replaces_an_expired_one():
    snapshot, model = synthetic_shop.build_snapshot(), synthetic_shop.train_release().model
    recent = replace(model, arrays=model.arrays | {"ranker_last": 0 * model.arrays["ranker_last"]})
    expired = replace(recent, metadata=model.metadata | {"ranker_time": model.metadata["ranker_time"] - 8 * DAY})
    assert not load_ranker(train_model(snapshot, CONFIG, JobContext(previous_model=recent))).output_layer.any()
    assert load_ranker(train_model(snapshot, CONFIG, JobContext(previous_model=expired))).output_layer.any()


def test_large_shop_trains_on_the_newest_lines_and_gives_tail_items_fewer_links(monkeypatch):
    snapshot, model = synthetic_shop.build_snapshot(), synthetic_shop.train_release().model
    monkeypatch.setattr(pipeline, "MAX_TRAINING_LINES", 3_000)
    monkeypatch.setattr(cooccurrence, "FULLY_LINKED_ITEMS", 5)
    monkeypatch.setattr(cooccurrence, "LINKS_PER_TAIL_ITEM", 2)
    order_count = snapshot.lines.tail(3_000)["order_id"].n_unique()
    previous = replace(model, metadata=model.metadata | {"ranker_orders": order_count})
    retrained = train_model(snapshot, CONFIG, JobContext(previous_model=previous))
    assert np.count_nonzero(np.diff(retrained.arrays["link_starts"]) > 2) == 5
    assert retrained.metadata["ranker_orders"] == order_count
    assert retrained.tables["embedded_items"].equals(model.tables["embedded_items"])


def test_single_item_orders_give_a_model_with_a_note_and_no_ranker():
    snapshot = build_snapshot([make_order(str(index), f"item {index % 9}") for index in range(1_200)])
    model = train_model(snapshot, CONFIG, JobContext())
    assert load_ranker(model) is None
    assert "too few orders of several items" in model.notes[0]


def test_empty_snapshot_raises_an_error_that_names_the_import_command():
    with pytest.raises(InsufficientDataError, match="cobuy import"):
        train_model(build_snapshot([]), CONFIG, JobContext())


def test_backtest_model_is_trained_only_on_orders_before_the_start_time():
    snapshot, evaluator = synthetic_shop.build_snapshot(), Mock(RecommenderEvaluator)
    result = BundleJob().evaluate(snapshot, CONFIG, JobContext(), evaluator, include_ablations=False)
    model, start_time = evaluator.run_backtest.call_args.args
    assert result is evaluator.run_backtest.return_value
    assert model.metadata["ranker_time"] < start_time < snapshot.watermark - 10 * DAY


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_gpu_training_gives_a_complete_finite_model():
    model = train_model(synthetic_shop.build_snapshot(), CONFIG, JobContext("cuda"))
    assert model.arrays.keys() == synthetic_shop.train_release().model.arrays.keys()
    assert all(np.isfinite(array).all() for array in model.arrays.values())
