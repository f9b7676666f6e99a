import csv

import polars as pl

from cobuy.terminal.output import write_table


def test_text_that_looks_like_a_formula_stays_text_in_csv_only(tmp_path):
    table = pl.DataFrame({"tag": ["=SUM(A1)", "+1+1", "@cmd", " -2+3", "-12", "linen", None], "units": [-1.5] * 7})
    write_table(table, tmp_path / "out.csv")
    write_table(table, tmp_path / "out.PARQUET")
    rows = list(csv.reader((tmp_path / "out.csv").open()))[1:]
    assert [tag for tag, _ in rows] == ["'=SUM(A1)", "'+1+1", "'@cmd", "' -2+3", "-12", "linen", ""]
    assert {units for _, units in rows} == {"-1.5"}
    assert pl.read_parquet(tmp_path / "out.PARQUET").equals(table)


def test_markup_and_control_codes_reach_the_terminal_as_plain_text(capsys):
    write_table(pl.DataFrame({"title": ["[bold]Mug[/x] \x1b[2J"], "price": [1200.0]}), None)
    printed = capsys.readouterr().out
    assert "[bold]Mug[/x]" in printed
    assert "1,200" in printed
    assert "\x1b" not in printed
