import pytest

from tests.support.imports import run_import, write_file


def write_order(directory, rows, name="orders.csv"):
    """Write one order. Each word of `rows` is an item, its quantity and the day of its `updated_at`, as in "A12"."""
    lines = [f"1,2026-03-01,{item_id},{quantity},2026-03-0{day}" for item_id, quantity, day in rows.split()]
    return write_file(directory, "\n".join(["order_id,time,item_id,quantity,updated_at", *lines]), name)


def format_lines(result):
    return " ".join(f"{item_id}{quantity:g}" for item_id, quantity in result.get_lines("item_id", "quantity"))


@pytest.mark.parametrize(
    ("rows", "scope", "expected", "warning"),
    [
        ("A12 B13 C14", None, "A1 B1 C1", "all count (first: row 2)"),
        ("A12 B13 A24", None, "A1 A2 B1", "all count"),
        ("A23 B13 C13 A12 B12", None, "A2 B1 C1", None),
        ("A12 B12 A23", None, "A2", "only the newest counts (first: row 2)"),
        ("A12 B12 A23", "line", "A1 A2 B1", None),
        ("A12 B13", "order", "B1", None),
    ],
)
def test_updated_at_dates_lines_or_versions(tmp_path, rows, scope, expected, warning):
    result = run_import(write_order(tmp_path, rows), updated_at_scope=scope)
    assert format_lines(result) == expected
    assert [warning in text and "--updated-at" in text for text in result.summary.warnings] == [True] * bool(warning)
    assert result.summary.order_outcome_counts == {"new": 1}
    assert result.summary.outcome_counts["accepted"] == len(expected.split())
    assert result.summary.row_count == len(rows.split())


@pytest.mark.parametrize(
    ("first_rows", "second_rows", "expected"),
    [("A12 B13", "C14", "A1 B1 C1"), ("A12 B13", "A12 B13", "A1 B1"), ("A12 B24", "A12 B13", "A1 B2")],
)
def test_files_hold_parts_copies_or_versions_of_order(tmp_path, first_rows, second_rows, expected):
    paths = write_order(tmp_path, first_rows), write_order(tmp_path, second_rows, "second.csv")
    assert format_lines(run_import(*paths)) == expected


@pytest.mark.parametrize(
    ("updated_at", "expected"), [("2026-03-02", "A1"), ("2026-03-03", ""), ("2026-03-04", ""), ("", "")]
)
def test_cancellation_without_item_is_a_version(tmp_path, updated_at, expected):
    text = f"""order_id,time,item_id,status,updated_at
        1,2026-03-01,A,paid,2026-03-03
        1,2026-03-01,,cancelled,{updated_at}"""
    assert format_lines(run_import(write_file(tmp_path, text))) == expected
