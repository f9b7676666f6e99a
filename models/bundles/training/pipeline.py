"""Train a bundles model from a snapshot: a ranker, embeddings, item links, category lifts and EASE weights.

A ranker's features must not depend on the order that it predicts. So the recent orders are split into periods. For
each period, the retrieval models are trained on the earlier orders, and its own orders are replayed as examples.
The retrieval models of the release are trained afterwards.

All models train on products. A release names a product by the id of its best-selling variant, so it stays valid when
variants are added or a `product_id` is renamed.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise, starmap

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.bundles.config import BundleConfig
from models.bundles.data.baskets import Baskets
from models.bundles.data.content import extract_content_features
from models.bundles.data.order_index import OrderIndex
from models.bundles.data.products import find_first_variants, has_products, select_best_rows
from models.bundles.data.splits import find_holdout_start, load_newest_baskets, split_example_periods
from models.bundles.ranking.ranker import load_ranker
from models.bundles.retrieval.generator import CandidateGenerator
from models.bundles.training.cooccurrence import compute_category_lifts, compute_item_links
from models.bundles.training.ease import fit_ease
from models.bundles.training.examples import RankingExamples, generate_examples
from models.bundles.training.ranker_fitting import fit_ranker
from models.common.job import JobContext
from models.embeddings.search import search_top_k
from models.embeddings.training import train_embeddings
from models.embeddings.vectors import Embeddings
from models.registry.artifact import Model
from streams.aggregates.graph import Graph
from streams.aggregates.sliced_graph import SlicedGraph
from streams.common.encoding import LabelEncoder
from streams.common.errors import InsufficientDataError
from streams.common.time import DAY
from streams.snapshot.snapshot import Snapshot

MAX_TRAINING_LINES = 30_000_000  # the newest; only the embeddings train on the whole graph
EXAMPLE_CARTS, MAX_CARTS_PER_ORDER = 64_000, 8
MIN_EXAMPLES = 500
GRAPH_CHUNK_ORDERS = 100_000  # of the product graph, which is built from the baskets
# The previous ranker is reused until this age, or until the order count or variants per product change by this factor.
MAX_RANKER_AGE_DAYS, MAX_ORDER_COUNT_RATIO = 7, 1.2
NO_RANKER_NOTE = "There are too few orders of several items to train a ranker, so bundles use plain graph scores."


def train_model(snapshot: Snapshot, config: BundleConfig, context: JobContext) -> Model:
    """Return the contents of a bundles release. With too few orders for a ranker, it has only embeddings and a note."""
    if snapshot.watermark is None:
        raise InsufficientDataError("there are no orders to train bundles on; load some with `cobuy import`")
    return _TrainingPipeline(snapshot, config, context).run()


class _TrainingPipeline:
    def __init__(self, snapshot: Snapshot, config: BundleConfig, context: JobContext) -> None:
        self.snapshot, self.config, self.context = snapshot, config, context
        start_time = snapshot.line_reader.find_newest_start(MAX_TRAINING_LINES)
        catalog = snapshot.merge_catalog(start_time).build_catalog()
        self.item_ids, self.categories = catalog["item_id"], LabelEncoder()
        category_codes = self.categories.encode_column(catalog["category"])
        first_variants = find_first_variants(catalog["product_id"])
        self.content_features = extract_content_features(self.item_ids, catalog["title"], category_codes)[
            first_variants
        ]
        baskets = load_newest_baskets(snapshot, MAX_TRAINING_LINES, self.item_ids)
        is_excess = baskets.find_excess_orders()
        self.baskets = baskets.take_orders(np.flatnonzero(~is_excess)) if is_excess.any() else baskets
        self.excess_retraction = self._build_graph(baskets.take_orders(np.flatnonzero(is_excess)), sign=-1)
        self.holdout_start = find_holdout_start(self.baskets)  # by variant, as in `find_validation_start`
        self.graph_order_count = int(snapshot.config.is_graph_order(self.baskets.sizes).sum())
        self.has_products, self.variants_per_product = has_products(first_variants), 1.0
        if self.has_products:
            order_counts = np.bincount(self.baskets.items, minlength=len(catalog))
            pooled_items = select_best_rows(first_variants, order_counts, len(catalog))[first_variants]
            self.baskets = self.baskets.pool_items(pooled_items)
            self.variants_per_product = len(catalog) / len(np.unique(first_variants))
        self.previous_model = previous = context.previous_model or Model()
        # The most recently trained embeddings, from which the next training starts.
        self.embeddings = Embeddings.from_model(previous) if "inputs" in previous.arrays else None

    def run(self) -> Model:
        baskets = self.baskets.slice_orders(0, self.holdout_start)
        ranker = self._load_recent_ranker() or self._train_ranker(baskets)
        embeddings = self._update_embeddings(self._read_graph_before(len(self.baskets)), self.context)
        model = embeddings.to_model() | Model(metadata={"graph_orders": self.graph_order_count})
        if ranker is None:
            return replace(model, notes=[NO_RANKER_NOTE])
        self.context.report_progress("links", 0)
        model = ranker | self._fit_cooccurrence_models(baskets) | model
        self.context.report_progress("links", 1)
        return model

    def _load_recent_ranker(self) -> Model | None:
        """Return the previous ranker if it is recent. Its weights go stale far more slowly than its features."""
        if (ranker := load_ranker(self.previous_model)) is None:
            return None
        metadata = {key: self.previous_model.metadata[key] for key in ("ranker_time", "ranker_orders")}
        metadata["ranker_variants"] = self.previous_model.metadata.get("ranker_variants", 1.0)
        is_recent = 0 <= self.snapshot.watermark - metadata["ranker_time"] < MAX_RANKER_AGE_DAYS * DAY
        ratios = len(self.baskets) / metadata["ranker_orders"], self.variants_per_product / metadata["ranker_variants"]
        is_same_size = all(1 / MAX_ORDER_COUNT_RATIO < ratio < MAX_ORDER_COUNT_RATIO for ratio in ratios)
        return ranker.to_model() | Model(metadata=metadata) if is_recent and is_same_size else None

    def _train_ranker(self, baskets: Baskets) -> Model | None:
        """Return a new ranker, or None if `baskets` yield fewer than MIN_EXAMPLES examples."""
        boundaries = split_example_periods(baskets, EXAMPLE_CARTS)
        examples = self._replay_periods(baskets, boundaries) if boundaries else []
        if sum(len(period.targets) for period in examples) < MIN_EXAMPLES:
            return None
        ranker = fit_ranker(examples, self.context.device, self.context.seed, self.context.track_step("ranker"))
        metadata = {
            "ranker_time": self.snapshot.watermark,
            "ranker_orders": len(self.baskets),
            "ranker_variants": self.variants_per_product,
        }
        return ranker.to_model() | Model(metadata=metadata)

    def _replay_periods(self, baskets: Baskets, boundaries: list[int]) -> list[RankingExamples]:
        """Return the examples of each period. Consecutive `boundaries` are a period's start and end in `baskets`."""
        past, rules = baskets.slice_orders(0, boundaries[0]), self.snapshot.config
        order_index = OrderIndex(past, len(self.item_ids), self.config.history_lines, rules)
        order_count = np.count_nonzero(baskets.sizes[boundaries[0] :] > 1)
        carts_per_order = min(EXAMPLE_CARTS / order_count, MAX_CARTS_PER_ORDER)
        rng = np.random.default_rng(self.context.seed)
        self.embeddings = None  # the previous release's embeddings were trained on the orders to replay
        return [
            generate_examples(
                self._build_generator(order_index, baskets.slice_orders(0, start)),
                self.content_features,
                baskets.slice_orders(start, end),
                carts_per_order,
                rng,
                self.context.track_step("examples", period_index, len(boundaries) - 1),
            )
            for period_index, (start, end) in enumerate(pairwise(boundaries))
        ]

    def _build_generator(self, order_index: OrderIndex, past: Baskets) -> CandidateGenerator:
        """Return the generator of a server whose release was trained on `past`, a prefix of `self.baskets`."""
        embeddings = self._update_embeddings(self._read_graph_before(len(past)), self.context.suppress_progress())
        model = self._fit_cooccurrence_models(past) | embeddings.to_model()

        def search_vectors(rows: NDArray[np.int32], neighbor_count: int) -> NDArray[np.int32]:
            return search_top_k(embeddings, neighbor_count, self.context.device, rows)[0]

        return CandidateGenerator(model, self.item_ids, self.categories.labels, order_index, search_vectors)

    def _update_embeddings(self, graph: SlicedGraph, context: JobContext) -> Embeddings:
        self.embeddings = train_embeddings(graph, self.config.embeddings, context, self.embeddings)
        return self.embeddings

    def _read_graph_before(self, order: int) -> SlicedGraph:
        """Return the snapshot's graph minus the excess of bursts and the baskets from index `order` on.

        The stored graph is by variant, so a shop with products gets the graph of the earlier pooled baskets instead.
        """
        if self.has_products:
            chunks = starmap(self.baskets.slice_orders, pairwise([*range(0, order, GRAPH_CHUNK_ORDERS), order]))
            return SlicedGraph([partial(self._build_graph, chunk, sign=1) for chunk in chunks])
        later = self.baskets.slice_orders(order, len(self.baskets))
        return self.snapshot.read_sliced_graph(self.excess_retraction, self._build_graph(later, sign=-1))

    def _build_graph(self, baskets: Baskets, sign: int) -> Graph:
        """Return the graph of `baskets`. With a `sign` of -1, it cancels their edges."""
        orders = np.repeat(np.arange(len(baskets)), baskets.sizes)
        rows = pl.DataFrame({"order": orders, "item_id": self.item_ids.gather(baskets.items)}).with_columns(sign=sign)
        return Graph.from_baskets(rows, self.snapshot.config.max_items)

    def _fit_cooccurrence_models(self, baskets: Baskets) -> Model:
        baskets = baskets.take_orders(np.flatnonzero(self.snapshot.config.is_graph_order(baskets.sizes)))
        return (
            compute_item_links(baskets, self.item_ids)
            | compute_category_lifts(baskets, self.content_features["category"], self.categories.labels)
            | fit_ease(baskets, self.item_ids, self.context.device)
        )
