import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from cobuy.cli.main import app
from streams.common.errors import ConfigError
from tests.support.synthetic_demand import build_order_lines

UNITS = np.array([[[10, 20], [30, 40]], [[20, 30], [40, 50]]])  # [month, region, category]


@pytest.fixture(scope="module")
def run_command(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shop")

    def run_command(*arguments):
        arguments = [*map(str, arguments), "--data", str(directory / "data")]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).output

    build_order_lines(UNITS).write_parquet(directory / "lines.parquet")
    run_command("import", directory / "lines.parquet")
    run_command("train", "demand", "--month", "2023-03")
    return run_command


def test_a_file_gets_every_cell_of_the_forecast(run_command, tmp_path):
    run_command("demand", "--output", tmp_path / "demand.csv")
    table = pl.read_csv(tmp_path / "demand.csv")
    assert table.columns == ["month", "region", "category", "units", "low", "high"]
    assert table["units"].to_list() == UNITS.mean(0).ravel().tolist()


def test_the_terminal_gets_the_largest_first_and_the_reason_for_the_method(run_command):
    output = run_command("demand", "--region", "r0001")
    assert output.index("c0001") < output.index("c0000") and "r0000" not in output
    assert "needs 4 whole months" in output


def test_an_item_is_forecast_in_each_region(run_command, tmp_path):
    run_command("demand", "--item", "i1", "--output", tmp_path / "item.parquet")
    table = pl.read_parquet(tmp_path / "item.parquet")
    assert table.select("region", "item_id", "units").rows() == [("r0000", "i1", 25), ("r0001", "i1", 45)]


def test_a_mistyped_region_is_answered_with_real_ones(run_command):
    with pytest.raises(ConfigError, match=r'no region "r1".*r0000, r0001'):
        run_command("demand", "--region", "r1")
