"""Release validation: a backtest on the newest orders, which training held out from the neighbors and the ranker."""

from dataclasses import replace

import numpy as np

from index.evaluation.backtest import run_backtest
from index.evaluation.metrics import BacktestResult
from models.bundles.config import BundleConfig
from models.bundles.data.splits import find_validation_start
from models.bundles.ranking.ranker import load_ranker
from models.common.job import ValidationResult
from models.registry.artifact import Model, Release
from streams.snapshot.snapshot import Snapshot

CASE_COUNT = 1_000
MAX_STANDARD_ERRORS = 3.0  # an equally good release falls further behind in about 1 of 700 comparisons
TOLERANCE = 0.05  # the share of another method's hit rate that a release may lack, even if that is significant
MIN_ORDER_SHARE = 0.5  # of the orders that the live release was trained on


def validate_release(
    snapshot: Snapshot, candidate: Release, live: Release | None, config: BundleConfig, device: str
) -> ValidationResult:
    """Refuse `candidate` if it has lost data that `live` has, or if another method has a significantly higher hit rate.

    The second test is omitted if the shop has too few orders to hold any out, or if it has accepted a loss of data.
    """
    if live and (loss := _describe_data_loss(candidate.model, live.model)):
        reason = (
            f"{loss}. Check the orders and the [rules] settings. If the loss is intended, run"
            " `COBUY_BUNDLES__ACCEPT_DATA_LOSS=true cobuy train bundles` once"
        )
        return ValidationResult(None if config.accept_data_loss else reason, [])
    start_time = find_validation_start(snapshot, config.history_lines)
    if start_time is None:
        return ValidationResult(None, [])
    releases = {"cobuy": candidate} | ({"live release": live} if live else {})
    # The baselines rank by probability, and any other objective gives up hits on purpose.
    result = run_backtest(snapshot, releases, replace(config, objective="probability"), start_time, CASE_COUNT, device)
    rows = result.compute_metrics()
    for row in rows[1:]:
        if _is_significantly_better(result, row["method"]):
            reason = (
                f"its hit rate on the newest orders is {rows[0]['hit_rate']:.3f},"
                f" against {row['hit_rate']:.3f} for the {row['method']}"
            )
            return ValidationResult(reason, rows)
    return ValidationResult(None, rows)


def _describe_data_loss(candidate: Model, live: Model) -> str | None:
    """Return what `candidate` has lost, or None. Older releases record their order count only if they have a ranker."""
    order_count, live_order_count = (
        model.metadata.get("graph_orders", model.metadata.get("ranker_orders", 0)) for model in (candidate, live)
    )
    if order_count < MIN_ORDER_SHARE * live_order_count:
        return f"its order count is {order_count:,}, against {live_order_count:,} for the live release"
    if load_ranker(candidate) is None and load_ranker(live) is not None:
        return "it has too few orders of several items for a ranker, and the live release has one"
    return None


def _is_significantly_better(result: BacktestResult, method: str) -> bool:
    """Run a paired test of `method` against the candidate. An order's cases are correlated, so they are summed."""
    differences = (1 - TOLERANCE) * (result.compute_ranks(method) >= 0) - (result.compute_ranks("cobuy") >= 0)
    by_order = np.bincount(np.unique([case.order for case in result.cases], return_inverse=True)[1], differences)
    return bool(by_order.sum() > MAX_STANDARD_ERRORS * np.sqrt(np.square(by_order).sum()))
