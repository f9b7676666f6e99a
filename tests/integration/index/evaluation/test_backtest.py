from index.evaluation.backtest import evaluate_release
from models.bundles.data.splits import find_backtest_start
from models.bundles.training.pipeline import train_model
from models.common.job import JobContext
from models.registry.artifact import Release
from tests.support.synthetic_shop import CONFIG, build_snapshot


def test_the_ranker_finds_the_planted_meals_and_best_sellers_do_not():
    snapshot = build_snapshot()
    start_time = find_backtest_start(snapshot)
    release = Release("r", train_model(snapshot.truncate_at(start_time), CONFIG, JobContext()))
    table = evaluate_release(snapshot, release, CONFIG, start_time, 600, "cpu")
    rows = {row["method"]: row for row in table.iter_rows(named=True)}
    assert rows["cobuy"]["hit_rate"] > 0.8 > 0.15 > rows["best sellers"]["hit_rate"]
    assert rows["cobuy"]["threshold_hit_rate"] > 2 * rows["best sellers"]["threshold_hit_rate"]
    assert all(row["ndcg"] < row["hit_rate"] for row in rows.values())
