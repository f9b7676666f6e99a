"""Measure the speed and peak memory of `cobuy import`, on generated orders whose lines are in random order."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.commands import measure_command

ITEM_COUNT, LINES_PER_ORDER, HISTORY_SECONDS = 50_000, 8, 2 * 365 * 86_400


def write_orders(path: Path, line_count: int) -> None:
    """Run this in a subprocess: the measured command inherits the peak memory of the process that starts it."""
    import numpy as np
    import polars as pl

    rng, order_count = np.random.default_rng(0), max(line_count // LINES_PER_ORDER, 1)
    order, item = pl.col("order"), pl.col("item")
    samples = {
        "order": rng.integers(order_count, size=line_count),
        "item": (ITEM_COUNT ** rng.random(line_count)).astype(np.int32),  # popularity is proportional to 1 / rank
        "quantity": rng.integers(1, 4, line_count, np.int8),
    }
    lines = pl.LazyFrame(samples).select(
        order_id=pl.format("o{}", order),
        time=pl.datetime(2024, 1, 1) + pl.duration(seconds=order * HISTORY_SECONDS // order_count),
        item_id=pl.format("sku-{}", item),
        quantity="quantity",
        price=(item % 400 + 99) / 100,
        title=pl.format("style{} shade{} shirt {}", item % 97, item % 31, item),
        category=pl.format("category{}", item % 200),
        community=pl.format("community{}", order % 6),
        region=pl.format("region{}", order % 27),
    )
    if path.suffix == ".csv":
        lines.sink_csv(path)
    else:
        lines.sink_parquet(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=10_000_000)
    parser.add_argument("--format", choices=("parquet", "csv"), default="parquet")
    parser.add_argument("--dry-run", action="store_true", help="read and validate, but write nothing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"orders.{options.format}")
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            executor.submit(write_orders, path, options.lines).result()
        flags = ["--dry-run"] if options.dry_run else []
        result = measure_command("import", path, *flags, data_directory=Path(directory, "data"))
    seconds, peak_bytes = result["seconds"], result["peak MB"] * 2**20
    print(
        f"{options.lines:,} lines of {options.format}: {seconds:.1f} s, {options.lines / seconds:,.0f} lines/s, "
        f"{result['CPU seconds']:.1f} s of CPU, peak memory {peak_bytes / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    main()
