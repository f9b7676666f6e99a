"""The entry point of serving: one release, with the orders and item updates that have arrived since it was trained."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from index.cache import ItemReplyCache
from index.invalidation import InvalidationTracker
from index.pipeline.pipeline import RecommendationPipeline
from index.replies import build_reply
from index.schema import CartReply, CartRequest
from index.similar import SimilarItemFinder
from index.state import ChangedItems, RecommenderState
from index.updates import ServingSnapshot, UpdateBatch
from models.bundles.config import BundleConfig
from models.bundles.ranking.ranker import load_ranker
from models.registry.artifact import Model, Release

if TYPE_CHECKING:
    from index.vector_index import VectorIndex


class Recommender:
    """Connects the state, the pipeline and the caches. Construct it on any thread, then use it from one."""

    def __init__(
        self, snapshot: ServingSnapshot, config: BundleConfig, release: Release | None, vector_index: "VectorIndex"
    ) -> None:
        """`vector_index` is the result of `build_vector_index` for the same `release`."""
        model, input_vectors = release.model if release else Model(), _get_vectors(release, "inputs")
        self.release_id, self.currency = release.id if release else None, snapshot.currency
        self.state = RecommenderState(
            snapshot, config, model, lambda rows, count: vector_index.search(input_vectors[rows], count)[0]
        )
        self.pipeline = RecommendationPipeline(self.state, load_ranker(model), config)
        self.item_cache = ItemReplyCache(self.state, self.pipeline, self.release_id)
        self.similar_items = SimilarItemFinder(self.state)
        self._tracker: InvalidationTracker | None = None

    def recommend_items(self, request: CartRequest) -> CartReply:
        return build_reply(self.state.catalog, self.pipeline.recommend_items(request), self.release_id)

    def apply_update(self, batch: UpdateBatch) -> None:
        """Apply catalog rows and orders, and invalidate the lists that they affect."""
        if batch.rows:
            self._invalidate_lists(self.state.apply_rows(batch.rows, batch.is_item_update))
        if batch.orders:
            self._invalidate_lists(self.state.apply_orders(batch.orders))

    def track_invalidations(self) -> InvalidationTracker:
        """Return a tracker of all later changes. It replaces the previous one."""
        self._tracker = InvalidationTracker(self.state.catalog)
        self.state.on_pooling = self._tracker.invalidate_products
        return self._tracker

    def _invalidate_lists(self, changed: ChangedItems) -> None:
        self.item_cache.rankings.invalidate_items(changed.as_cart)
        if self._tracker is not None:
            self._tracker.record_changes(changed)


def build_vector_index(release: Release | None, device: str) -> "VectorIndex":
    """Index the release's item vectors on `device`. It needs no snapshot, so it can run while one is loading."""
    # This is the only import of faiss, which must stay out of the processes that train or prepare updates.
    from index.vector_index import VectorIndex

    return VectorIndex(_get_vectors(release, "outputs"), _get_vectors(release, "inputs"), device)


def _get_vectors(release: Release | None, name: str) -> NDArray[np.float32]:
    """Return the release's [item, dimension] array `name`, which is empty if it has no embeddings."""
    vectors = release.model.arrays.get(name) if release else None
    return np.ascontiguousarray(np.zeros((0, 1)) if vectors is None else vectors, np.float32)
