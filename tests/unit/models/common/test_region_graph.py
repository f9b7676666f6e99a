import numpy as np
import polars as pl
import pytest

from models.common.region_graph import build_region_graph, lookup_coordinates


def compute_haversine(degrees):
    latitude, longitude = np.radians(degrees).T
    longitude_term = np.outer(np.cos(latitude), np.cos(latitude)) * np.sin((longitude[:, None] - longitude) / 2) ** 2
    return 2 * np.arcsin(np.sqrt(np.sin((latitude[:, None] - latitude) / 2) ** 2 + longitude_term))


@pytest.mark.parametrize("seed", range(5))
def test_neighbors_and_weights_follow_great_circles_across_poles_and_the_date_line(seed):
    degrees = np.random.default_rng(seed).uniform([-90, -180], [90, 180], (60, 2))
    graph, distances = build_region_graph(degrees, np.ones((60, 1)), 4), compute_haversine(degrees)
    assert (graph.neighbor_indices == np.argsort(distances)[:, :5]).all()
    nearest = np.sort(distances)[:, :5]
    assert graph.log_weights == pytest.approx(-nearest / np.median(nearest[:, 1:]), abs=1e-5)


def test_region_without_coordinates_is_linked_by_sales_profile():
    degrees = np.array([[0, 0], [0, 1], [0, 9], [np.nan, np.nan]])
    graph = build_region_graph(degrees, np.array([[9.0, 0], [5, 5], [1, 9], [10, 80]]), 3)
    assert graph.neighbor_indices[3].tolist() == [3, 2, 1, 0]
    assert graph.neighbor_indices[0, :3].tolist() == [0, 1, 2]
    assert graph.log_weights[0, 3] == -np.inf


def test_colocated_regions_appear_only_in_column_zero_of_their_own_row():
    graph = build_region_graph(np.zeros((12, 2)), np.ones((12, 1)), 3)
    assert (graph.neighbor_indices == np.arange(12)[:, None]).tolist() == [[True, False, False, False]] * 12
    assert not graph.log_weights.any()


@pytest.mark.parametrize("coordinate", [np.nan, 10.0])
def test_single_region_has_no_neighbors(coordinate):
    assert build_region_graph(np.full((1, 2), coordinate), np.ones((1, 3)), 8).neighbor_indices.tolist() == [[0]]


def test_graph_of_five_thousand_regions_is_sparse():
    rng = np.random.default_rng(0)
    degrees = rng.uniform(-60, 60, (5_000, 2))
    degrees[::2] = np.nan
    graph = build_region_graph(degrees, rng.random((5_000, 6)), 8)
    assert graph.neighbor_indices.shape == (5_000, 9)
    assert (graph.neighbor_indices[:, 1:] != graph.neighbor_indices[:, :1]).all() and np.isfinite(
        graph.log_weights
    ).all()


def test_coordinates_are_returned_in_the_requested_order():
    regions = pl.DataFrame({"region": ["b", "a"], "latitude": [1.0, 3.0], "longitude": [2.0, 4.0]})
    np.testing.assert_equal(lookup_coordinates(pl.Series(["a", "c", "b"]), regions), [[3, 4], [np.nan] * 2, [1, 2]])
