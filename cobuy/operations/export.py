"""The graph, the monthly totals and the embeddings as tables. Large tables come in chunks of bounded size."""

from collections.abc import Iterator
from itertools import pairwise

import polars as pl

from cobuy.runtime.shop import ShopContext
from models.embeddings.vectors import Embeddings
from streams.aggregates.totals import MONTHLY_TOTALS
from streams.common.time import format_month_column

GRAPH_CHUNK_ROW_COUNT = 16_000_000
TOTALS_CHUNK_ORDER_COUNT = 1_000_000
_KEY_COLUMNS = ("community", "tag", "region", "category", "item_id")


def export_graph(shop: ShopContext) -> Iterator[pl.DataFrame]:
    return shop.load_snapshot().read_sliced_graph().iter_tables(GRAPH_CHUNK_ROW_COUNT)


def export_monthly_totals(shop: ShopContext) -> Iterator[pl.DataFrame]:
    """Yield every kind of monthly total in one schema. The column `total` names a row's kind."""
    snapshot = shop.load_snapshot()
    order_counts = snapshot.read_totals("community").group_by("month").agg(pl.sum("orders")).sort("month")
    chunk_index = pl.col("orders").cum_sum() // TOTALS_CHUNK_ORDER_COUNT
    first_months = order_counts.filter(chunk_index.is_first_distinct())["month"]
    for name in MONTHLY_TOTALS:
        for start, end in pairwise([0, *first_months[1:], 1 << 30]):
            table = snapshot.read_totals(name, pl.col("month").is_between(start, end, "left"))
            keys = (key if key in table.columns else pl.lit(None, pl.String).alias(key) for key in _KEY_COLUMNS)
            month = format_month_column(pl.col("month"))
            yield table.select(pl.lit(name).alias("total"), month, *keys, "units", "orders")


def export_embeddings(shop: ShopContext) -> pl.DataFrame:
    """Return one row per item, with a column for each dimension of its input and output vectors."""
    embeddings = Embeddings.from_model(shop.require_release("bundles").model)
    matrices = {"input": embeddings.inputs, "output": embeddings.outputs}
    columns = {f"{name}_{index}": column for name, matrix in matrices.items() for index, column in enumerate(matrix.T)}
    return pl.DataFrame({"item_id": embeddings.item_ids, **columns})
