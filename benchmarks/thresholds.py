"""Measure hit rate against overshoot for several floors of the overshoot weight, on a shop's own orders.

    python -m benchmarks.thresholds --data DIR

This is the threshold backtest of `cobuy evaluate bundles`, with its narrow range of gaps and with a wide one. Floor 0
is a plain fourth-power penalty, and floor 1 is no penalty. Overshoot is (price - gap) / gap.
"""

import argparse
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks import report
from cobuy.config.settings import Settings, load_settings
from cobuy.runtime.shop import ShopContext
from index.evaluation import backtest
from index.pipeline import filters
from index.recommender import Recommender
from index.schema import CartReply, CartRequest
from models.bundles.data.splits import find_backtest_start
from models.bundles.job import BundleJob
from models.common.job import JobContext
from models.registry.artifact import Model, Release
from streams.snapshot.snapshot import Snapshot

FLOORS = (0.0, 0.05, 0.1, 1.0)
MIN_GAP_SHARES = (backtest.MIN_GAP_SHARE, 0.05)  # of the hidden item's price
TOP_COUNT = 3


def train_model(settings: Settings, end_time: int) -> Model:
    snapshot = ShopContext(settings).load_snapshot().truncate_at(end_time)
    return BundleJob().train(snapshot, settings.bundles, JobContext())


def measure_floors(
    snapshot: Snapshot, model: Model, settings: Settings, case_count: int, min_gap_share: float
) -> list[report.Row]:
    """Return a row for each of FLOORS, all from the same carts and gaps."""
    releases = {str(floor): Release(str(floor), model) for floor in FLOORS}
    overshoots: dict[str | None, list[float]] = defaultdict(list)

    class FloorRecommender(Recommender):
        """Uses the floor that its release id names, and records the overshoot of its top offers."""

        def recommend_items(self, request: CartRequest) -> CartReply:
            with patch.object(filters, "OVERSHOOT_FLOOR", float(str(self.release_id))):
                reply = super().recommend_items(request)
            if gap := reply.gap:
                overshoots[self.release_id] += [(offer.price or 0) / gap - 1 for offer in reply.items[:TOP_COUNT]]
            return reply

    start_time = find_backtest_start(snapshot)
    with patch.multiple(backtest, Recommender=FloorRecommender, MIN_GAP_SHARE=min_gap_share):
        result = backtest.run_backtest(snapshot, releases, settings.bundles, start_time, case_count, settings.device)
    ranks = {floor: result.compute_ranks(floor, with_threshold=True) for floor in releases}
    return [
        {
            "floor": floor,
            "carts": len(ranks[floor]),
            "hit rate": float(np.mean(ranks[floor] >= 0)),
            f"top {TOP_COUNT} hit rate": float(np.mean(np.isin(ranks[floor], range(TOP_COUNT)))),
            f"top {TOP_COUNT} median overshoot": float(np.median(overshoots[floor])),
            "90th percentile": float(np.quantile(overshoots[floor], 0.9)),
        }
        for floor in releases
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="the shop's data directory")
    parser.add_argument("--carts", type=int, default=3_000, help="about this many test carts; default: %(default)s")
    arguments = parser.parse_args()
    settings = load_settings(data=arguments.data)
    snapshot = ShopContext(settings).load_snapshot()
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:  # torch must not share a process with faiss
        model = executor.submit(train_model, settings, find_backtest_start(snapshot)).result()
    for share in MIN_GAP_SHARES:
        rows = measure_floors(snapshot, model, settings, arguments.carts, share)
        report.print_table(f"Gaps of {share:.0%} to 100% of the hidden item's price", rows)


if __name__ == "__main__":
    main()
