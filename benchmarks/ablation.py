"""Measure what the ranker, live counts and item vectors each contribute to bundles, on a shop's own orders.

    python -m benchmarks.ablation --data DIR

This is the backtest of `cobuy evaluate bundles`, with the same carts for every row.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks import report
from cobuy.config.settings import Settings, load_settings
from cobuy.operations.training import BACKTEST_CASE_COUNT
from cobuy.runtime.shop import ShopContext
from index.evaluation.backtest import run_backtest
from models.bundles.data.splits import find_backtest_start
from models.common.job import JobContext
from models.embeddings.vectors import Embeddings
from models.registry.artifact import Model, Release

FROZEN_METHOD = "without live counts"


def train_models(settings: Settings, end_time: int) -> tuple[Model, Model]:
    """Train on the orders before `end_time`, with item vectors and without. Each model has its own ranker."""
    from models.bundles.training import pipeline  # imports torch, which must not share a process with faiss

    snapshot = ShopContext(settings).load_snapshot().truncate_at(end_time)
    full_model = pipeline.train_model(snapshot, settings.bundles, JobContext())
    empty_embeddings = Embeddings(snapshot.catalog["item_id"].clear(), *np.zeros((2, 0, 1), np.float32))
    with patch.object(pipeline, "train_embeddings", return_value=empty_embeddings):
        return full_model, pipeline.train_model(snapshot, settings.bundles, JobContext())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="the shop's data directory")
    settings = load_settings(data=parser.parse_args().data)
    snapshot = ShopContext(settings).load_snapshot()
    start_time = find_backtest_start(snapshot)
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        full_model, model_without_vectors = executor.submit(train_models, settings, start_time).result()
    models = {
        "cobuy": full_model,
        "without vectors": model_without_vectors,
        FROZEN_METHOD: full_model,
        "without the ranker": replace(
            full_model, metadata={key: value for key, value in full_model.metadata.items() if key != "features"}
        ),
    }
    releases = {method: Release(method, model) for method, model in models.items()}
    result = run_backtest(
        snapshot, releases, settings.bundles, start_time, BACKTEST_CASE_COUNT, settings.device, frozen=[FROZEN_METHOD]
    )
    report.print_table(f"Bundles, {len(result.cases):,} carts", result.compute_metrics())


if __name__ == "__main__":
    main()
