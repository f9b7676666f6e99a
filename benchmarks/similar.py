"""Measure similar items on held-out categories, beside title matching.

    python -m benchmarks.similar [--orders N] [--lines FILE]

The shop is loaded without its categories. An offer is correct if it has the query item's category. Queries are drawn in
proportion to their orders, as product pages are viewed, and uniformly. The blend was chosen with `--seed 1`.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy import sparse

from benchmarks import report
from benchmarks.dataset import add_orders_option
from cobuy.config.settings import load_settings
from cobuy.demo.dataset import load_complete_journey
from cobuy.runtime.shop import ShopContext
from index.recommender import Recommender, build_vector_index
from index.similar import Blend
from index.updates import ServingSnapshot
from models.common.job import JobContext
from models.embeddings.training import train_embeddings
from models.registry.artifact import Release
from streams.schema.tables import encode_order_events

LIMIT = 10
BLENDS = {
    "cobuy": Blend(),
    "titles only": Blend(vector=0),
    "vectors only": Blend(title=0),
    **{f"vector weight {weight}": Blend(vector=weight) for weight in (0.1, 0.5, 1.0)},
}


def load_shop(lines):
    """Ingest `lines` without their categories. Return a serving snapshot, its settings and a release of vectors."""
    with TemporaryDirectory() as directory:
        shop = ShopContext(load_settings(data=Path(directory)))
        with shop.open_ingest_client() as client:
            client.write_orders(encode_order_events(lines.select("order_id", "time", "item_id", "title")), "benchmark")
        snapshot, config = shop.load_snapshot(), shop.settings.bundles
        embeddings = train_embeddings(snapshot.read_sliced_graph(), config.embeddings, JobContext())
        return ServingSnapshot.from_snapshot(snapshot, config), config, Release("vectors", embeddings.to_model())


def build_tfidf_search(items):
    """Return a function from an item id to the LIMIT ids with the highest TF-IDF cosine. Best sellers win ties."""
    words = items.select(word=pl.col("title").str.to_lowercase().str.extract_all(r"\w+").list.unique())
    words = words.with_row_index("row").explode("word").drop_nulls()
    words = words.with_columns(column=pl.col("word").rank("dense"), weight=(len(items) / pl.len().over("word")).log())
    weights = words.select(pl.col("weight") / pl.col("weight").pow(2).sum().over("row").sqrt()).to_series()
    shape = len(items), words["column"].max() + 1
    matrix = sparse.csr_array((weights.to_numpy(), (words["row"].to_numpy(), words["column"].to_numpy())), shape)
    transposed, item_ids, order_counts = matrix.T.tocsr(), items["item_id"], items["orders"].to_numpy()

    def search_titles(item_id):
        row = item_ids.index_of(item_id)
        scores = (matrix[[row]] @ transposed).toarray()[0] + 1e-9 * order_counts
        scores[row] = -1
        return item_ids.gather(np.argpartition(-scores, LIMIT)[:LIMIT]).to_list()

    return search_titles


def measure_methods(recommender, lines, query_count, seed):
    """Return a row for each method, with its precision at LIMIT for both kinds of queries."""
    items = lines.group_by("item_id").agg(pl.col("title", "category").drop_nulls().last(), orders=pl.len())
    items, finder = items.sort("item_id"), recommender.similar_items
    categories, labeled, rng = (
        dict(items["item_id", "category"].rows()),
        items.drop_nulls(),
        np.random.default_rng(seed),
    )
    shares = {"by orders": (labeled["orders"] / labeled["orders"].sum()).to_numpy(), "uniform": None}
    queries = {
        name: labeled["item_id"].gather(rng.choice(len(labeled), query_count, p=p)) for name, p in shares.items()
    }

    def measure_precision(search):
        return {
            name: sum(categories[other] == categories[item_id] for item_id in item_ids for other in search(item_id))
            / (LIMIT * query_count)
            for name, item_ids in queries.items()
        }

    def search_similar(item_id):
        return [offer.item_id for offer in finder.find_similar_items(item_id, LIMIT).items]

    rows = [{"method": "TF-IDF title matching", **measure_precision(build_tfidf_search(items))}]
    for method, blend in BLENDS.items():
        finder.blend = blend
        rows.append({"method": method, **measure_precision(search_similar)})
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_orders_option(parser)
    parser.add_argument("--lines", type=Path, help="Parquet with order_id, time, item_id, title and category")
    parser.add_argument("--queries", type=int, default=1_000, help="of each kind")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    lines = pl.read_parquet(arguments.lines) if arguments.lines else load_complete_journey(arguments.orders)
    snapshot, config, release = load_shop(lines)
    recommender = Recommender(snapshot, config, release, build_vector_index(None, "cpu"))
    rows = measure_methods(recommender, lines, arguments.queries, arguments.seed)
    report.print_table(f"Similar items: precision at {LIMIT}, {len(snapshot.catalog):,} items", rows)


if __name__ == "__main__":
    main()
