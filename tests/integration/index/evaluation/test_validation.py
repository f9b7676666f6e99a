from dataclasses import replace

import numpy as np

from index.evaluation.validation import validate_release
from models.bundles.training.pipeline import train_model
from models.common.job import JobContext
from models.registry.artifact import Release
from tests.support import shops
from tests.support.synthetic_shop import CONFIG, build_snapshot, train_release


def transform_output_layer(transform):
    """Return the trained release with other weights in the ranker's last layer."""
    model = train_release().model
    weights = transform(model.arrays["ranker_last"]).astype(np.float32)
    return Release("modified", replace(model, arrays=model.arrays | {"ranker_last": weights}))


def test_a_different_release_of_similar_quality_is_accepted():
    rng = np.random.default_rng(0)
    candidate = transform_output_layer(lambda weights: weights * rng.uniform(0.5, 1.5, weights.shape))
    refusal_reason, rows = validate_release(build_snapshot(), candidate, train_release(), CONFIG, "cpu")
    assert [row["method"] for row in rows] == ["cobuy", "live release", "co-counts", "best sellers"]
    assert rows[0] != rows[1] | {"method": "cobuy"}
    assert refusal_reason is None


def test_a_release_that_is_better_than_the_live_one_is_accepted():
    live = transform_output_layer(np.negative)
    refusal_reason, rows = validate_release(build_snapshot(), train_release(), live, CONFIG, "cpu")
    assert rows[0]["hit_rate"] > 0.7 > 0.1 > rows[1]["hit_rate"]
    assert refusal_reason is None


def test_a_release_that_ranks_in_reverse_is_refused():
    candidate = transform_output_layer(np.negative)
    refusal_reason, rows = validate_release(build_snapshot(), candidate, train_release(), CONFIG, "cpu")
    assert f"{rows[1]['hit_rate']:.3f} for the live release" in refusal_reason


def test_a_shop_with_more_than_history_lines_is_validated_on_the_newest():
    config = replace(CONFIG, history_lines=1_500)
    refusal_reason, rows = validate_release(build_snapshot(), train_release(), None, config, "cpu")
    assert len(build_snapshot().lines) > 4_000
    assert refusal_reason is None
    assert rows[0]["hit_rate"] > 0.7


def test_a_release_is_accepted_if_no_order_can_be_held_out():
    snapshot = shops.build_snapshot([shops.make_order("1", "a", "b")])
    release = Release("r", train_model(snapshot, CONFIG, JobContext()))
    assert validate_release(snapshot, release, None, CONFIG, "cpu") == (None, [])
