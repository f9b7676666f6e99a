"""A linear map under which vectors with similar scores are close, so that k-means suits inner product search."""

import numpy as np
from numpy.typing import NDArray

SAMPLE_SIZE = 20_000


def whiten_by_scores(vectors: NDArray[np.float32], counterparts: NDArray[np.float32]) -> NDArray[np.float32]:
    """Map and center `vectors`, [row, dimension].

    Afterwards, the squared distance of two rows is the mean squared difference of their inner products with
    `counterparts`.
    """
    sample = counterparts[:: max(len(counterparts) // SAMPLE_SIZE, 1)].astype(np.float64)
    variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
    mapped: NDArray[np.float32] = vectors @ (axes * np.sqrt(variances.clip(min=0))).astype(np.float32)
    mapped -= mapped.mean(axis=0)
    return mapped
