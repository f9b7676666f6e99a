from models.common.job import JobContext
from models.registry.artifact import Model
from models.trends.job import TrendJob


def test_progress_of_a_part_is_scaled_to_the_step_unless_suppressed():
    reports = []
    context = JobContext(report_progress=lambda *report: reports.append(report))
    context.track_step("training", part_index=1, part_count=4)(0.5)
    context.suppress_progress().track_step("hidden")(1.0)
    assert reports == [("training", 0.375)]


def test_default_validation_accepts_the_model_with_the_backtest():
    backtest = [{"method": "cobuy", "auc": 0.5}]
    assert TrendJob().validate(Model(backtest=backtest), JobContext(), evaluator=None) == (None, backtest)
