"""Compare evidence pooled by product with evidence by variant (SKU), on the hit rate by product.

    python -m benchmarks.products fashion
    python -m benchmarks.products journey

This is the backtest of `cobuy evaluate bundles`, with the same carts for every row. The "by variant" row knows no
products, but its lists are deduplicated afterwards, so that only the evidence differs.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks import report
from benchmarks.dataset import add_orders_option
from cobuy.demo.dataset import load_complete_journey
from cobuy.operations.training import BACKTEST_CASE_COUNT
from index.evaluation.backtest import run_backtest
from models.bundles.config import BundleConfig
from models.bundles.data.splits import find_backtest_start
from models.bundles.job import BundleJob
from models.common.job import JobContext
from models.registry.artifact import Release
from tests.support import fashion_shop
from tests.support.shops import build_snapshot

CONFIG = BundleConfig()
FASHION_ORDER_COUNT = 3_000


def train_release(lines, end_time):
    """Run it in another process: it imports torch, which must not share a process with faiss."""
    return Release("benchmark", BundleJob().train(build_snapshot(lines).truncate_at(end_time), CONFIG, JobContext()))


def build_rows(result, methods):
    rows = {row["method"]: row for row in result.compute_metrics()}
    ranks = {method: result.compute_ranks(method) for method in methods}
    return [
        {
            "method": method,
            "hit rate at 3": float(((ranks[method] >= 0) & (ranks[method] < 3)).mean()),
            "hit rate at 10": rows[method]["hit_rate"],
            "NDCG": rows[method]["ndcg"],
            "threshold hit rate": rows[method]["threshold_hit_rate"],
        }
        for method in methods
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shop", choices=["fashion", "journey"])
    add_orders_option(parser)
    parser.add_argument("--cases", type=int, default=BACKTEST_CASE_COUNT, help="the approximate number of carts")
    parser.add_argument("--untrained", action="store_true", help="compare live counts alone, without releases")
    arguments = parser.parse_args()
    if arguments.shop == "fashion":
        lines = fashion_shop.generate_lines(arguments.orders or FASHION_ORDER_COUNT)
        lines = lines.filter(lines["item_id"].is_in(list(fashion_shop.VARIANTS)))  # no method may offer a hidden fee
    else:
        lines = load_complete_journey(arguments.orders, group_products=True)
    variant_lines = lines.drop("product_id", "variant_title", strict=False)
    snapshot, variant_snapshot = build_snapshot(lines), build_snapshot(variant_lines)
    start_time = find_backtest_start(snapshot)

    releases = {"pooled": None}
    variant_release = None
    if not arguments.untrained:
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            pooled_release, variant_release = executor.map(train_release, [lines, variant_lines], [start_time] * 2)
        releases = {"pooled": pooled_release, "pooled, release from before the grouping": variant_release}
    options = CONFIG, start_time, arguments.cases, "cpu"
    pooled = run_backtest(snapshot, releases, *options)
    product_ids = dict(snapshot.catalog["item_id", "product_id"].drop_nulls().iter_rows())
    by_variant = run_backtest(variant_snapshot, {"by variant": variant_release}, *options, product_ids=product_ids)
    assert [case.hidden[0] for case in pooled.cases] == [case.hidden[0] for case in by_variant.cases]

    rows = build_rows(pooled, releases) + build_rows(by_variant, by_variant.methods)
    report.print_table(f"Products, {lines['order_id'].n_unique():,} orders, {len(pooled.cases):,} carts", rows)


if __name__ == "__main__":
    main()
