import numpy as np
from scipy.sparse import csr_array

from models.common.monthly import ForecastMonths
from models.trends.config import TrendConfig
from models.trends.features import TrendFeatures, propagate_over_hypergraph
from models.trends.filters import MonthFilters
from models.trends.sales import TagSales
from models.trends.totals import compute_tag_totals
from tests.support.synthetic_trends import FIRST_MONTH, build_constant_rates, simulate_shop


def test_no_feature_depends_on_a_later_month():
    totals = compute_tag_totals(simulate_shop(build_constant_rates(18))[0], TrendConfig())

    def compute_features(month_count):
        target = FIRST_MONTH + month_count
        features = TrendFeatures(
            TagSales.from_totals(totals, ForecastMonths(target, tuple(range(FIRST_MONTH, target))))
        )
        return features.tag_features, *features.compute_pair_features(np.arange(40), month_count)

    for earlier, later in zip(compute_features(14), compute_features(18), strict=True):
        np.testing.assert_allclose(earlier, later[:, :14], atol=1e-4)


def test_window_mean_skips_a_gap_and_lag_counts_calendar_months():
    is_complete = np.arange(15) != 13
    filters, series = MonthFilters(is_complete, step_count=1), np.arange(15.0) * is_complete
    np.testing.assert_allclose(series @ filters.build_window_mean(3), [(12 + 14) / 2])
    np.testing.assert_allclose(series @ filters.build_lag(12), [3])


def test_sparse_hypergraph_propagation_matches_the_dense_formula():
    rng = np.random.default_rng(0)
    incidence, nodes = np.vstack([np.eye(4), rng.random((6, 4)) < 0.8]), rng.normal(size=(10, 3))
    node_scale, edge_scale = np.diag(incidence.sum(1) ** -0.5), np.diag(1 / incidence.sum(0))
    expected = node_scale @ incidence @ edge_scale @ incidence.T @ node_scale @ nodes
    np.testing.assert_allclose(propagate_over_hypergraph(csr_array(incidence), nodes), expected, atol=1e-5)
