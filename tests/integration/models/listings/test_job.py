import numpy as np
import polars as pl
import pytest

from models.common.job import JobContext
from models.common.spatial_layers import SpatialArchitecture
from models.common.trainer import TrainingSchedule
from models.listings import job
from models.registry.artifact import Model
from streams.common.errors import DataError, InsufficientDataError, StateError

LONGITUDE = np.linspace(-180, 180, 60, endpoint=False)
REGIONS = pl.DataFrame({"region": [f"r{index}" for index in range(60)], "latitude": 0.0, "longitude": LONGITUDE})


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setattr(job, "SCHEDULE", TrainingSchedule(epochs=8, learning_rate=0.006))


def simulate_listings(regions, listing_count, seed):
    """Skis sell in the east and surfboards in the west; "new" in the title helps anywhere."""
    rng = np.random.default_rng(seed)
    region, skis, new = (
        rng.choice(regions, listing_count),
        rng.random(listing_count) < 0.5,
        rng.random(listing_count) < 0.5,
    )
    probability = 1 / (1 + np.exp(-2 * np.sin(np.radians(LONGITUDE[region])) * (2 * skis - 1) - new + 0.5))
    table = {
        "region": REGIONS["region"].gather(region),
        "category_name": np.where(skis, "skis", "surfboards"),
        "title": np.where(new, "brand new", "well used"),
        "deal_probability": 1.0 * (rng.random(listing_count) < probability),
    }
    return pl.DataFrame(table), probability


def test_regions_without_listings_are_scored_from_their_neighbors():
    unseen = np.arange(0, 60, 6)
    training_table, _ = simulate_listings(np.setdiff1d(range(60), unseen), 4_000, 0)
    test_table, probability = simulate_listings(unseen, 500, 1)
    models = (
        job.train_model(
            training_table, "deal_probability", JobContext(), REGIONS, SpatialArchitecture(messages=messages)
        )
        for messages in (True, False)
    )
    spatial, without_messages = (abs(job.score_listings(model, test_table)[0] - probability).mean() for model in models)
    assert spatial < 0.1 and spatial < 0.5 * without_messages


def test_counts_are_learned_from_price_and_words_and_unknown_inputs_get_a_score():
    rng = np.random.default_rng(0)
    price, gift = rng.lognormal(3, 0.5, 3_000), rng.random(3_000) < 0.5
    rate = 200 / price * (1 + gift)
    table = pl.DataFrame({"region": "r", "price": price, "title": np.where(gift, "gift", "mug")})
    model = job.train_model(table.with_columns(sales=rng.poisson(rate)), "sales", JobContext())
    scores, warnings = job.score_listings(model, table)
    assert abs(scores - rate).sum() / rate.sum() < 0.15 and not warnings
    assert model.backtest[0]["rmse"] < 0.6 * model.backtest[1]["rmse"]

    scores, warnings = job.score_listings(model, pl.DataFrame({"region": ["elsewhere"], "title": ["vase"]}))
    assert rate.min() < scores[0] < rate.max()
    assert "price" in warnings[0] and "does not know" in warnings[1]
    assert len(job.score_listings(model, table.clear())[0]) == 0


def test_training_reports_a_missing_target_and_too_few_listings():
    table, _ = simulate_listings([0], 10, 0)
    with pytest.raises(DataError, match="--target"):
        job.train_model(table, "sold", JobContext())
    with pytest.raises(InsufficientDataError, match="needs 50"):
        job.train_model(table, "deal_probability", JobContext())


def test_model_of_another_format_is_rejected():
    with pytest.raises(StateError, match="not a listings model"):
        job.score_listings(Model(metadata={"format": "cobuy listings 0"}), simulate_listings([0], 1, 0)[0])
