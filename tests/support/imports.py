"""Import files into a real order store, and read back the result."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from streams.common.config import AggregationConfig
from streams.common.limits import MONEY_SCALE, QUANTITY_SCALE
from streams.common.time import to_datetime
from streams.embedded.writer import get_dead_letter_path
from streams.importer.options import ImportOptions
from streams.importer.pipeline import ImportPipeline
from streams.importer.summary import ImportSummary, SourceDescription
from streams.snapshot.snapshot import Snapshot
from tests.support.shops import load_local_snapshot, open_ingest_client

FIXTURE_DIRECTORY = Path(__file__).parent / "import_fixtures"
CSV_HEADER = "order_id,time,item_id,quantity,price\n"

_CONVERTERS = {
    "time": lambda time: to_datetime(time).strftime("%Y-%m-%d %H:%M:%S"),
    "quantity": lambda quantity: quantity / QUANTITY_SCALE,
    "price": lambda price: price and price / MONEY_SCALE,
}


@dataclass
class ImportResult:
    summary: ImportSummary
    sources: list[SourceDescription]
    snapshot: Snapshot
    dead_letters: list[dict]
    offsets: list[int]  # the number of changes to each shard of the order store

    def get_lines(self, *fields):
        """Return `fields` of the active lines as sorted tuples, with times as text and numbers in major units."""
        rows = self.snapshot.lines.select(fields or ("order_id", "item_id", "quantity")).to_dicts()
        lines = (
            tuple(_CONVERTERS[name](value) if name in _CONVERTERS else value for name, value in row.items())
            for row in rows
        )
        return sorted(lines, key=str)

    @property
    def reasons(self):
        """The reason of each dead letter, by row number."""
        return {
            int(dead_letter["source"].rpartition(" ")[2]): dead_letter["reason"] for dead_letter in self.dead_letters
        }


def write_file(directory, content, name="orders.csv"):
    (path := directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def run_import(*sources, items=None, regions=None, secret=b"secret", data_directory=None, **options):
    """Import `sources`, each a path or a data frame, with the `ImportOptions` fields in `options`."""
    options = ImportOptions(**options)
    config = AggregationConfig(time_zone=options.time_zone)
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        ImportPipeline(options, lambda: secret, lambda: load_local_snapshot(data_directory, config)) as pipeline,
    ):
        data_directory = data_directory or Path(temporary_directory)
        for source in sources:
            if isinstance(frame := source, pl.DataFrame):
                frame.write_parquet(source := Path(temporary_directory) / "orders.parquet")
            pipeline.read_orders(source)
        if items:
            pipeline.read_items(items)
        if regions:
            pipeline.read_regions(regions)
        with open_ingest_client(data_directory, config) as (client, order_store):
            summary = pipeline.write(client)
        path = get_dead_letter_path(data_directory)
        dead_letters = [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
        snapshot = load_local_snapshot(data_directory, config)
        return ImportResult(summary, pipeline.sources, snapshot, dead_letters, order_store.compactor.offsets)
