"""The k-nearest-neighbor graph of regions, over which the spatial layers pass messages."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.spatial import KDTree

from models.common.monthly import FloatArray

SIMILARITY_BLOCK_ROWS = 1_024  # bounds the memory of the all-pairs similarity matrix


class RegionGraph(NamedTuple):
    """Both arrays are [region, neighbor]. Column 0 is the region itself; its neighbors follow, nearest first."""

    neighbor_indices: NDArray[np.int64]
    log_weights: NDArray[np.float32]  # -distance / median distance; -inf in the padding of a row with too few neighbors


def lookup_coordinates(region_names: pl.Series, regions: pl.DataFrame) -> FloatArray:
    """Return latitude and longitude in degrees, [region, 2], with NaN for a name that `regions` lacks."""
    matched = region_names.to_frame("region").join(regions, on="region", how="left", maintain_order="left")
    return matched.select("latitude", "longitude").cast(pl.Float64).to_numpy()


def build_region_graph(coordinates: FloatArray, sales_profiles: FloatArray, neighbor_count: int) -> RegionGraph:
    """Link each region to its nearest by great-circle distance or, if it has no coordinates, by sales profile.

    Args:
        coordinates: Latitude and longitude in degrees, [region, 2], or NaN.
        sales_profiles: Non-negative sales, [region, category].
        neighbor_count: The maximum number of neighbors per region.
    """
    neighbor_count = min(neighbor_count, len(coordinates) - 1)
    indices = np.repeat(np.arange(len(coordinates))[:, None], neighbor_count + 1, axis=1)
    log_weights = np.zeros(indices.shape, np.float32)
    log_weights[:, 1:] = -np.inf
    is_located = np.isfinite(coordinates).all(1)
    is_located &= is_located.sum() > 1  # a single located region has no geographic neighbor
    if is_located.any():
        rows = np.flatnonzero(is_located)
        nearest, distances = _find_nearest_on_sphere(coordinates[rows], min(neighbor_count, len(rows) - 1))
        columns = slice(1, 1 + nearest.shape[1])
        indices[rows, columns], log_weights[rows, columns] = rows[nearest], _compute_log_weights(distances)
    if neighbor_count and not is_located.all():
        rows = np.flatnonzero(~is_located)
        indices[rows, 1:], distances = _find_nearest_by_sales(sales_profiles, rows, neighbor_count)
        log_weights[rows, 1:] = _compute_log_weights(distances)
    return RegionGraph(indices, log_weights)


def _find_nearest_on_sphere(coordinates: FloatArray, neighbor_count: int) -> tuple[NDArray[np.int64], FloatArray]:
    """Return each point's nearest other points and the central angles to them, both [point, neighbor]."""
    latitude, longitude = np.radians(coordinates).T
    points = np.column_stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )
    chords, nearest = KDTree(points).query(points, neighbor_count + 1)
    # A point is not always its own first result, because others may have the same coordinates.
    others = np.argsort(nearest == np.arange(len(points))[:, None], axis=1, kind="stable")[:, :neighbor_count]
    chords = np.take_along_axis(chords, others, 1)
    return np.take_along_axis(nearest, others, 1), 2 * np.arcsin(np.minimum(chords / 2, 1))


def _find_nearest_by_sales(
    sales_profiles: FloatArray, rows: NDArray[np.int64], neighbor_count: int
) -> tuple[NDArray[np.int64], FloatArray]:
    """Return the regions nearest to `rows` and the Bhattacharyya angles between their profiles, [row, neighbor]."""
    roots = np.sqrt(sales_profiles / np.maximum(sales_profiles.sum(1, keepdims=True), 1e-12))
    nearest, angles = [], []
    for block in np.split(rows, range(SIMILARITY_BLOCK_ROWS, len(rows), SIMILARITY_BLOCK_ROWS)):
        cosines = roots[block] @ roots.T
        cosines[np.arange(len(block)), block] = -1
        top = np.argpartition(-cosines, neighbor_count - 1, axis=1)[:, :neighbor_count]
        top = np.take_along_axis(top, np.argsort(-np.take_along_axis(cosines, top, 1), axis=1), 1)
        nearest.append(top)
        angles.append(np.arccos(np.minimum(np.take_along_axis(cosines, top, 1), 1)))
    return np.concatenate(nearest), np.concatenate(angles)


def _compute_log_weights(distances: FloatArray) -> FloatArray:
    """Divide by the median distance, so that the weights do not depend on the geographic scale of the shop."""
    positive = distances[distances > 0]
    return -distances / np.median(positive) if len(positive) else distances
