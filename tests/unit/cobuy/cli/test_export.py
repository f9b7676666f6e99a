import polars as pl
import pytest

from cobuy.cli.export import export_table
from cobuy.operations import export
from tests.support.counting import compute_expected_counts, generate_events
from tests.support.shops import encode_events, open_ingest_client

EVENTS = generate_events(80, day_count=100)
READERS = {
    "csv": pl.read_csv,
    "parquet": pl.read_parquet,
    "jsonl": lambda path: pl.read_ndjson(path, infer_schema_length=None),
}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "GRAPH_CHUNK_ROW_COUNT", 50)
    monkeypatch.setattr(export, "TOTALS_CHUNK_ORDER_COUNT", 30)
    with open_ingest_client(tmp_path / "data") as (client, _):
        client.write_orders(encode_events(EVENTS), "test")
    return tmp_path / "data"


@pytest.mark.parametrize("suffix", READERS)
def test_tables_written_in_chunks_are_complete_and_in_order(data, tmp_path, suffix):
    expected, file = compute_expected_counts(EVENTS), tmp_path / f"out.{suffix}"
    export_table("graph", file, data)
    assert READERS[suffix](file).rows() == [(*pair, orders) for pair, orders in sorted(expected["edges"].items())]
    export_table("monthly", file, data)
    totals = READERS[suffix](file).filter(total="region_item").select("region", "item_id", "units", "orders")
    assert totals.rows() == [(*keys[1:], *sums) for keys, sums in sorted(expected["region_item"].items())]
    assert {path.name for path in tmp_path.iterdir()} == {"data", file.name}


def test_terminal_shows_the_strongest_edges_of_all_chunks(data, capsys):
    export_table("graph", None, data)
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.strip()][2:]
    strongest = sorted(sorted(compute_expected_counts(EVENTS)["edges"].items()), key=lambda edge: -edge[1])[:200]
    assert rows == [[*pair, str(orders)] for pair, orders in strongest]
