import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from cobuy.cli.main import app
from models.common.trainer import TrainingSchedule
from models.listings import job
from streams.common.errors import StateError


@pytest.fixture
def run_listings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(job, "SCHEDULE", TrainingSchedule(epochs=8, learning_rate=0.01))
    return lambda *arguments: CliRunner().invoke(app, ["listings", *arguments], catch_exceptions=False).output


def generate_avito_listings(count, seed):
    """Synthetic listings in the competition's columns. Only the title matters: prams sell, and cots do not."""
    random = np.random.default_rng(seed)
    pram = random.random(count) < 0.5
    return pl.DataFrame({"item_id": [f"{number:012}" for number in range(count)]}).with_columns(
        user_id=pl.lit("e00f8ff2eaf9"),
        region=random.choice(["Татарстан", "Самарская область"], count),
        city=pl.lit("Казань"),
        parent_category_name=pl.lit("Личные вещи"),
        category_name=pl.lit("Товары для детей"),
        param_1=pl.lit("Детская мебель"),
        param_2=None,
        param_3=None,
        title=np.where(pram, "Коляска", "Кроватка"),
        description=pl.lit('Почти новая,/\n"Люкс"'),
        price=pl.Series(random.choice([400.0, 3_000.0, np.nan], count)).fill_nan(None),
        item_seq_number=random.integers(1, 99, count),
        activation_date=pl.lit("2017-03-28"),
        user_type=pl.lit("Private"),
        image=None,
        image_top_1=1008.0,
        deal_probability=np.where(pram, 0.8, 0.1),
    )


def test_avito_files_are_learned_and_scored_as_they_are(run_listings):
    generate_avito_listings(1_500, seed=0).write_csv("train.csv")
    test = generate_avito_listings(20, seed=1)
    test.drop("deal_probability").write_csv("test.csv")
    pl.DataFrame({"region": ["Татарстан"], "latitude": 55.8, "longitude": 49.1}).write_csv("regions.csv")
    output = run_listings("train", "train.csv", "--regions", "regions.csv")
    assert 'such as "Самарская область"' in output and "no better than the mean" not in output

    run_listings("score", "test.csv", "--output", "scores.parquet")
    scored = pl.read_parquet("scores.parquet")
    assert scored["item_id", "description"].equals(test["item_id", "description"])
    assert scored["score"].to_numpy() == pytest.approx(test["deal_probability"].to_numpy(), abs=0.1)
    output = run_listings("score", "test.csv")
    assert "Коляска" in output and "000000000019" in output and "e00f8ff2eaf9" not in output


def test_an_outcome_that_the_columns_do_not_explain_is_called_so(run_listings):
    pl.DataFrame({"region": "north", "sold": np.random.default_rng(0).poisson(3, 300)}).write_csv("train.csv")
    assert "no better than the mean" in run_listings("train", "train.csv", "--target", "sold")


def test_scoring_before_training_says_how_to_train(run_listings):
    with pytest.raises(StateError, match="cobuy listings train"):
        run_listings("score", "test.csv")
