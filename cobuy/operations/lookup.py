"""Loading a recommender without a running service."""

from concurrent.futures import ThreadPoolExecutor

from cobuy.runtime.shop import ShopContext
from index.recommender import Recommender, build_vector_index
from index.updates import ServingSnapshot


def load_recommender(shop: ShopContext) -> Recommender:
    """Return a recommender for the current orders and the live release. It does not follow later changes."""
    config = shop.settings.bundles
    with ThreadPoolExecutor(1) as executor:
        snapshot = executor.submit(lambda: ServingSnapshot.from_snapshot(shop.load_snapshot(), config))
        release = shop.registry.load_live_release("bundles")
        vector_index = build_vector_index(release, shop.settings.device)
        return Recommender(snapshot.result(), config, release, vector_index)
