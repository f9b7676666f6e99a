import json
import random
from collections import Counter
from datetime import datetime, timedelta

import polars as pl
import pytest

from streams.importer import pipeline, spill
from streams.importer.formats import reader
from tests.support.imports import CSV_HEADER, FIXTURE_DIRECTORY, run_import, write_file
from tests.support.shops import build_snapshot, make_order


def generate_lines(seed, line_count=600):
    rng = random.Random(seed)
    orders = [rng.randrange(line_count // 5) for _ in range(line_count)]
    return pl.DataFrame(
        {
            "order_id": orders,
            "time": [datetime(2026, 1, 1) + timedelta(hours=7 * number) for number in orders],
            "item_id": [f"i{rng.randrange(30)}" for _ in orders],
            "quantity": [rng.choice([1, 1, 2, 0.25, -1, 0]) for _ in orders],
            "price": [rng.randrange(1, 10_000) / 100 for _ in orders],
        },
        strict=False,
    )


def test_rows_across_batches_and_files_form_complete_orders(tmp_path, monkeypatch):
    for module in (pipeline, spill, reader):
        monkeypatch.setattr(module, "BATCH_ROW_COUNT", 100)
    monkeypatch.setattr(pipeline, "_WRITE_ROW_COUNT", 30)
    lines = generate_lines(0)
    lines[:350].write_parquet(tmp_path / "a.parquet")
    lines[350:].write_csv(tmp_path / "b.csv")
    result = run_import(tmp_path / "a.parquet", tmp_path / "b.csv")
    rows = [(str(order_id), item, quantity) for order_id, _, item, quantity, _ in lines.rows()]
    assert Counter(result.get_lines()) == Counter(row for row in rows if row[2])
    assert result.summary.outcome_counts["accepted"] == sum(row[2] > 0 for row in rows)
    assert result.summary.outcome_counts["returned"] == sum(row[2] < 0 for row in rows)
    assert result.summary.rejection_counts == {"quantity is zero": sum(row[2] == 0 for row in rows)}


def test_reimport_in_another_row_order_and_format_is_reported_unchanged(tmp_path):
    lines = generate_lines(1).filter(pl.col("quantity") != 0)
    lines.sample(fraction=1, shuffle=True, seed=0).write_csv(
        tmp_path / "shuffled.csv", separator=";", decimal_comma=True
    )
    first = run_import(lines, data_directory=tmp_path)
    assert sum(first.offsets) == lines["order_id"].n_unique()
    assert run_import(lines, data_directory=tmp_path).offsets == first.offsets
    second = run_import(tmp_path / "shuffled.csv", data_directory=tmp_path)
    assert second.get_lines() == first.get_lines()
    assert second.summary.order_outcome_counts == {"unchanged": lines["order_id"].n_unique()}


def test_imported_and_posted_orders_have_the_same_lines_in_file_order(tmp_path, monkeypatch):
    for module in (pipeline, spill, reader):
        monkeypatch.setattr(module, "BATCH_ROW_COUNT", 100)
    lines = generate_lines(2).filter(pl.col("quantity") != 0)
    orders = lines.group_by("order_id", pl.col("time").dt.to_string("iso:strict"), maintain_order=True).agg(
        lines=pl.struct("item_id", "quantity", "price")
    )
    lines[:350].write_parquet(tmp_path / "z.parquet")
    lines[350:].write_csv(tmp_path / "a.csv")
    imported = run_import(tmp_path / "z.parquet", tmp_path / "a.csv").snapshot.lines
    assert imported.equals(build_snapshot(orders.to_dicts()).lines)
    assert imported["item_id"].to_list() == lines.sort("time", maintain_order=True)["item_id"].to_list()


def test_order_in_two_overlapping_exports_counts_once(tmp_path):
    shared_rows = "2,2026-03-02,A,1,5\n2,2026-03-02,B,2,5\n"
    first = write_file(tmp_path, CSV_HEADER + "1,2026-03-01,A,1,5\n" + shared_rows, "a.csv")
    result = run_import(first, write_file(tmp_path, CSV_HEADER + shared_rows + "1,2026-03-01,C,1,5\n", "b.csv"))
    assert result.get_lines() == [("1", "A", 1), ("1", "C", 1), ("2", "A", 1), ("2", "B", 2)]
    assert (result.summary.outcome_counts["accepted"], result.summary.outcome_counts["duplicate"]) == (4, 2)


def test_rows_express_versions_cancellations_and_refunds(tmp_path):
    text = """order_id,time,item_id,quantity,status,updated_at,refund_id
        1,2026-03-01,A,1,,,
        1,2026-03-01,B,5,paid,2026-03-02,
        1,2026-03-09,B,2,refunded,,r1
        2,2026-03-01,A,1,,,
        2,2026-03-01,,,Canceled,,
        3,2026-03-01,A,1,,,
        3,2026-03-01,,,cancelled,2026-03-05,"""
    result = run_import(write_file(tmp_path, text), updated_at_scope="order")
    assert result.get_lines() == [("1", "B", 3)]
    assert +result.summary.outcome_counts == {"accepted": 1, "returned": 1, "cancelled": 3, "duplicate": 2}


def test_missing_order_id_is_keyed_hash_of_customer_and_day(tmp_path):
    text = """Email,Date,Product
        ada@example.com,2026-03-01T23:30:00Z,Tea
        ADA@example.com,2026-03-02T09:00:00Z,Milk
        ada@example.com,2026-03-01T09:00:00Z,Rice
        tom@example.com,2026-03-02T09:00:00Z,Salt
        tom@example.com,never,Salt
        Guest,2026-03-02T09:00:00Z,Salt"""
    path = write_file(tmp_path, text)
    result = run_import(path, time_zone="Europe/Berlin")
    ids = dict(result.get_lines("item_id", "order_id"))
    assert ids["Tea"] == ids["Milk"]
    assert len(set(ids.values())) == 3
    assert result.dead_letters[0]["record"] == {"time": "never", "item_id": "Salt", "title": "Salt"}
    assert result.reasons[7] == "customer_id is missing"
    assert dict(run_import(path, time_zone="Europe/Berlin").get_lines("item_id", "order_id")) == ids
    assert not set(ids.values()) & {*run_import(path, secret=b"other").snapshot.lines["order_id"]}


@pytest.mark.parametrize("time_zone", ["Europe/Berlin", "America/Lima"])
@pytest.mark.parametrize("offset", ["Z", ""])
def test_reimport_in_another_time_zone_regroups_customer_days(tmp_path, time_zone, offset):
    rng = random.Random(0)
    rows = [
        f"c{rng.randrange(20)},2026-03-0{rng.randint(1, 5)}T{rng.choice(['01', '12', '23'])}:30:00{offset},i{index}"
        for index in range(100)
    ]
    path = write_file(tmp_path, "\n".join(["customer,time,item_id", *rows]))
    other_path = write_file(tmp_path, "customer,time,item_id\nc1,2026-02-27T12:00:00Z,A", "other.csv")
    run_import(path, other_path, data_directory=tmp_path)
    result = run_import(path, time_zone=time_zone, data_directory=tmp_path)
    fields = "order_id", "item_id", "time"
    assert result.get_lines(*fields) == run_import(path, other_path, time_zone=time_zone).get_lines(*fields)
    assert (result.summary.regrouped_order_count > 0) == (offset == "Z")
    assert result.summary.row_count == len(rows)


def test_multi_day_order_is_counted_at_earliest_time(tmp_path):
    result = run_import(write_file(tmp_path, CSV_HEADER + "1,2026-03-09,A,1,5\n1,2026-03-01,B,1,5\n2,2026-03-01,B,1,5"))
    assert {time for (time,) in result.get_lines("time")} == {"2026-03-01 00:00:00"}
    assert result.summary.multi_day_order_count == 1


def test_fee_items_are_marked_never_offer(tmp_path):
    rows = ["POST,POSTAGE,5", "MUG,Mug,5", "MUG,Mug,5", "MUG,adjustment,5", "BOX,Shipping box,5", "C2,Carriage,5"]
    path = write_file(
        tmp_path, "order_id,time,item_id,title,price\n" + "".join(f"1,2026-03-01,{row}\n" for row in rows)
    )

    def import_never_offer_ids(**options):
        return run_import(path, **options).snapshot.catalog.filter("never_offer")["item_id"].to_list()

    assert import_never_offer_ids() == ["C2", "POST"]
    assert import_never_offer_ids(items=write_file(tmp_path, "item_id,never_offer\nC2,no", "items.csv")) == ["POST"]
    assert import_never_offer_ids(offer_fees=True) == []
    import_never_offer_ids(data_directory=tmp_path / "shop", items=tmp_path / "items.csv")
    assert import_never_offer_ids(data_directory=tmp_path / "shop") == ["POST"], (
        "a later import must not override an item update"
    )


def test_json_lines_file_may_mix_event_formats(tmp_path):
    records = [
        make_order(1, 12, "A"),
        {"order_id": "1", "refund_id": "r", "time": "2026-03-02", "lines": [{"item_id": "12"}]},
    ]
    records += [
        json.loads((FIXTURE_DIRECTORY / "shopify_order.json").read_text()) | {"test": True},
        make_order(2, "A", time="soon"),
    ]
    result = run_import(write_file(tmp_path, "\n".join(map(json.dumps, records)) + "\n\n{broken"))
    assert result.get_lines() == [("1", "A", 1)]
    assert +result.summary.outcome_counts == {"accepted": 1, "returned": 1, "ignored": 1}
    assert (sorted(result.reasons), result.summary.row_count) == ([4, 6], 5)
    assert [f"{time:%F %T}" for time in result.summary.time_range] == ["2026-03-01 10:00:00", "2026-03-02 00:00:00"]
