from unittest.mock import Mock, call

from models.bundles.job import BundleJob
from models.common.job import JobContext, RecommenderEvaluator, ValidationResult
from models.registry.artifact import Model


def test_validation_returns_the_evaluators_refusal_and_reports_progress():
    candidate, report_progress, evaluator = Model(), Mock(), Mock(RecommenderEvaluator)
    evaluator.validate_release.return_value = refusal = ValidationResult("low hit rate", [{"method": "cobuy"}])
    assert BundleJob().validate(candidate, JobContext(report_progress=report_progress), evaluator) == refusal
    evaluator.validate_release.assert_called_once_with(candidate)
    assert report_progress.call_args_list == [call("checking on the newest orders", fraction) for fraction in (0, 1)]
