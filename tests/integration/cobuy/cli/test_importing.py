import json
import re

import pytest
from typer.testing import CliRunner

from cobuy.cli.main import app
from streams.common.config import AggregationConfig
from streams.common.errors import ConfigError, DataError
from streams.common.limits import QUANTITY_SCALE
from streams.common.time import to_datetime
from streams.embedded.writer import get_dead_letter_path
from streams.storage.database import Database
from streams.storage.state import get_state_directory
from tests.support.imports import FIXTURE_DIRECTORY, write_file
from tests.support.shops import load_local_snapshot

PERSONAL = ["Quillfeather", "Vexley", "example.com", "example.org", "Larkspur", "Marrow Court", "Brindlewick"]
PERSONAL += ["Oxenholt", "90210-4417", "555 010", "192.0.2.44", "7700441"]


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def run_import(data):
    def run_import(*arguments):
        return (
            CliRunner()
            .invoke(app, ["import", *map(str, arguments), "--data", str(data)], catch_exceptions=False)
            .output
        )

    return run_import


def test_import_prints_mapping_and_outcome_of_every_row(run_import, data, tmp_path):
    text = "Bon,Date,SKU,Qty,Note\n1,13/03/2026,A,2,\n1,13/03/2026,B,two,\n2,14/03/2026,A,-1,\n"
    output = run_import(write_file(tmp_path, text), "--column", "order_id=Bon")
    for line in (
        "order_id +Bon",
        r"time +Date \(day first\)",
        r"\(not read\) +Note",
        "3 rows read",
        "1 taken, in 1 order",
    ):
        assert re.search(line, output)
    assert re.search(r'1 returns and refunds\n +1 rejected: quantity "two" is not a number \(.*row 3\)', output)
    assert str(get_dead_letter_path(data)) in output
    assert load_local_snapshot(data).lines.height == 2


def write_orders(directory, quantity, name):
    rows = "".join(f"{number},2026-03-01 10:00,A,{quantity if number < 200 else 1}\n" for number in range(210))
    return write_file(directory, f"order_id,time,item_id,quantity\n{rows}", name)


def test_corrected_file_wins_and_original_file_needs_replace(run_import, data, tmp_path):
    original, corrected = write_orders(tmp_path, 2, "original.csv"), write_orders(tmp_path, 3, "corrected.csv")
    for arguments, outcomes, quantity in (
        ([original], "210 new, 0 changed, 0 unchanged, 0 outdated", 2),
        ([corrected], "0 new, 200 changed, 10 unchanged, 0 outdated", 3),
        ([corrected], "0 new, 0 changed, 210 unchanged, 0 outdated", 3),
        ([original], "0 new, 0 changed, 10 unchanged, 200 outdated", 3),
        ([original, "--replace"], "0 new, 200 changed, 10 unchanged, 0 outdated", 2),
    ):
        output = run_import(*arguments)
        assert f"Orders: {outcomes}." in output
        assert ("--replace" in output) == ("200 outdated" in outcomes)
        assert load_local_snapshot(data).lines["quantity"].sum() == (200 * quantity + 10) * QUANTITY_SCALE


@pytest.mark.parametrize("updated_at", ["", "2026-04-02 09:00"])
def test_reimport_in_another_time_zone_corrects_times(run_import, data, tmp_path, monkeypatch, updated_at):
    path = write_file(tmp_path, f"order_id,time,item_id,updated_at\n1,2026-03-01 00:30,A,{updated_at}")
    run_import(path)
    monkeypatch.setenv("COBUY_RULES__TIME_ZONE", "Europe/Berlin")
    assert "0 new, 1 changed" in run_import(path)
    (time,) = load_local_snapshot(data, AggregationConfig(time_zone="Europe/Berlin")).lines["time"]
    assert f"{to_datetime(time):%F %R}" == "2026-02-28 23:30"


@pytest.mark.parametrize(
    "text",
    [
        "order_id,status\n1,canceled",
        "order_id,time,state\n1,2026-03-02,canceled",
        "order_id,time,item_id,quantity,status\n1,,,,refunded",
        "order_id,time,item_id,test\n1,2026-03-01,A,true",
        '{"order_id": 1, "time": "2026-03-02T10:00:00Z", "status": "cancelled"}',
    ],
)
def test_file_of_only_cancellations_withdraws_orders(run_import, data, tmp_path, text):
    run_import(write_file(tmp_path, "order_id,time,item_id\n1,2026-03-01,A\n2,2026-03-01,A"))
    assert "0 new, 1 changed" in run_import(write_file(tmp_path, text))
    assert load_local_snapshot(data).lines["order_id"].to_list() == ["2"]


def test_a_dry_run_shows_lines_and_writes_nothing(run_import, data, tmp_path):
    output = run_import(
        write_file(tmp_path, "Email,Date,Product\nada@example.com,2026-03-01,[red]Tea\x1b[2J"), "--dry-run"
    )
    assert "[red]Tea" in output
    assert "\x1b[2J" not in output
    assert not data.exists()


def test_an_import_that_takes_nothing_fails(run_import, tmp_path):
    for rows in ("", "1,never,A"):
        with pytest.raises(DataError, match="no order was taken"):
            run_import(write_file(tmp_path, f"order_id,time,item_id\n{rows}"))
    with pytest.raises(ConfigError, match="nothing to import"):
        run_import()


def test_items_and_regions_need_no_orders(run_import, data, tmp_path):
    items = write_file(tmp_path, "SKU,Price\n0012,9.5", "items.csv")
    output = run_import("--items", items, "--regions", write_file(tmp_path, "State,Lat,Lon\nSP,-23.5,-46.6"))
    assert re.search(r"2 rows read\n +1 items\n +1 regions", output)
    assert load_local_snapshot(data).regions.rows() == [("SP", -23.5, -46.6)]


def test_one_ambiguous_file_stops_all_of_them_before_a_write(run_import, data, tmp_path):
    ambiguous = write_file(tmp_path, "order_id,time,item_id\n1,01/02/2026,A")
    with pytest.raises(DataError, match="--date-order"):
        run_import(FIXTURE_DIRECTORY / "orders.csv", ambiguous)
    assert not data.exists()
    assert "2026-01-02" in run_import(ambiguous, "--date-order", "mdy")


def test_no_personal_data_is_stored_or_shown(run_import, data, tmp_path):
    export = (FIXTURE_DIRECTORY / "shopify_orders.csv").read_text()
    first_row = export[export.index("#1001") : export.index("#1001", export.index("#1001") + 1)]
    shifted_row = first_row.replace("#1001", "#1007").replace(",paid,", ",paid,,,,,,")
    truncated_row = "Ada Quillfeather,ada.quill@example.com,,,,,,,17 Larkspur Lane,Brindlewick\n"
    order = json.loads((FIXTURE_DIRECTORY / "shopify_order.json").read_text())
    bad_orders = [order | {"id": 2, "created_at": "soon"}, order | {"id": 3, "line_items": [{"quantity": "Vexley"}]}]
    files = [
        write_file(tmp_path, export + shifted_row + truncated_row),
        write_file(tmp_path, "\n".join([*map(json.dumps, bad_orders), json.dumps(order)[:400]]), "bad.jsonl"),
        write_file(
            tmp_path, "Email,Date,SKU\nt.vexley@example.org,2026-03-01,A\nt.vexley@example.org,never,A", "days.csv"
        ),
        *(FIXTURE_DIRECTORY / name for name in ("shopify_order.json", "shopify_refund.json", "segment.jsonl")),
    ]
    output = run_import(*files)
    assert len(get_dead_letter_path(data).read_text().splitlines()) == 7
    with Database(
        get_state_directory(data), writable=False
    ) as database:  # RocksDB compresses its files, and blocks are too
        decoded = [key + value for family in ("default", "blocks") for key, value in database.scan_prefix(b"", family)]
    contents = {
        "files": b"".join(path.read_bytes() for path in data.rglob("*") if path.is_file()),
        "keys and values": b"".join(decoded),
        "blocks": str(load_local_snapshot(data).lines.rows()).encode(),
    }
    assert all(b"straw hat" in content.lower() for content in contents.values())
    for location, content in (contents | {"terminal": output.encode()}).items():
        assert [text for text in PERSONAL if text.lower().encode() in content.lower()] == [], location
