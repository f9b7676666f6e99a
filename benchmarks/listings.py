"""Compare cobuy, LightGBM and the mean at predicting a new item's sales from its first order.

    pip install -r benchmarks/peers/listings-requirements.txt
    python -m benchmarks.listings order-lines.parquet [--regions regions.csv] [--ablations]

The file has one row per order line, with order_id, time, item_id, quantity, price, category and region. Each item is
a listing: its features are the category, price and region of its first order, and its target is the units that it sold
in other orders within 90 days. The newest fifth of the listings is the test set, and the rest is the training set.
"""

import argparse
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from benchmarks import report
from models.common.backtest import compute_error_metrics
from models.common.job import JobContext
from models.common.spatial_layers import SPATIAL_ABLATIONS, SpatialArchitecture
from models.listings.job import NO_REGIONS, score_listings, train_model

HORIZON = timedelta(days=90)
TEST_FRACTION = 0.2
SEEDS = range(3)


def build_listings(lines: pl.DataFrame) -> pl.DataFrame:
    """Return one row per item, oldest first. Items first sold less than HORIZON before the last order are omitted."""
    time, order_id = pl.col("time"), pl.col("order_id")
    is_target_line = (order_id != order_id.first()) & (time <= time.first() + HORIZON)
    items = lines.sort("time", "order_id").group_by("item_id")
    listings = items.agg(
        pl.col("time", "category", "price", "region").first(), sales=pl.col("quantity").filter(is_target_line).sum()
    )
    return listings.filter(time + HORIZON <= lines["time"].max()).sort("time", "item_id")


def predict_with_lightgbm(training_set: pl.DataFrame, test_set: pl.DataFrame, seed: int) -> NDArray[np.float64]:
    """Like cobuy, use the Poisson loss and stop early on a random tenth of `training_set`."""
    import lightgbm

    listings, training_size = pl.concat([training_set, test_set]), len(training_set)
    features = listings.select(pl.col("category", "region").rank("dense"), "price").to_numpy()
    validation_data, training_data = (
        lightgbm.Dataset(features[rows], training_set["sales"].to_numpy()[rows], categorical_feature=[0, 1])
        for rows in np.split(np.random.default_rng(seed).permutation(training_size), [training_size // 10])
    )
    settings = {"objective": "poisson", "learning_rate": 0.04, "num_leaves": 15, "min_data_in_leaf": 50, "verbose": -1}
    early_stopping = lightgbm.early_stopping(30, verbose=False)
    booster = lightgbm.train(settings, training_data, 1_000, valid_sets=[validation_data], callbacks=[early_stopping])
    return np.asarray(booster.predict(features[training_size:]))


def compute_mean_metrics(predictions: list[NDArray[np.float64]], test_set: pl.DataFrame) -> dict[str, str]:
    """Return the error metrics, averaged over `predictions` (one array per seed) and formatted."""
    means = pl.DataFrame([compute_error_metrics(values, test_set["sales"].to_numpy()) for values in predictions]).mean()
    return {metric: f"{means[metric][0]:.3f}" for metric in ("rmse", "mae", "r2", "bias")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lines", type=Path, help="a Parquet or CSV file of order lines")
    parser.add_argument("--regions", type=Path, help="a CSV file with region, latitude and longitude")
    parser.add_argument("--ablations", action="store_true", help="also train without each spatial component")
    options = parser.parse_args()
    is_parquet = options.lines.suffix == ".parquet"
    lines = pl.read_parquet(options.lines) if is_parquet else pl.read_csv(options.lines, try_parse_dates=True)
    regions = pl.read_csv(options.regions, schema_overrides={"region": pl.String}) if options.regions else NO_REGIONS
    listings = build_listings(lines)
    training_size = round((1 - TEST_FRACTION) * len(listings))
    training_set, test_set = listings[:training_size], listings[training_size:]

    def predict_with_cobuy(architecture: SpatialArchitecture, seed: int) -> NDArray[np.float64]:
        model = train_model(training_set, "sales", JobContext(seed=seed), regions, architecture)
        return score_listings(model, test_set)[0]

    architectures = {"cobuy": SpatialArchitecture(), **(SPATIAL_ABLATIONS if options.ablations else {})}
    predictions = {
        method: [predict_with_cobuy(architecture, seed) for seed in SEEDS]
        for method, architecture in architectures.items()
    }
    predictions["LightGBM"] = [predict_with_lightgbm(training_set, test_set, seed) for seed in SEEDS]
    predictions["mean"] = [np.full(len(test_set), training_set["sales"].mean())]
    rows = [{"method": method} | compute_mean_metrics(values, test_set) for method, values in predictions.items()]
    report.print_table(f"Units in 90 days: {training_size:,} training listings, {len(test_set):,} test listings", rows)


if __name__ == "__main__":
    main()
