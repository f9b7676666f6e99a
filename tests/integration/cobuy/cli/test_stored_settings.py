"""The rules and the secret belong to the data, not to the directory in which a command runs."""

import json
import stat

import pytest
from typer.testing import CliRunner

from cobuy.cli.main import app
from streams.common.errors import ConfigError

BERLIN_RULES = '[rules]\ntime_zone = "Europe/Berlin"\nwindow_months = 3'
NEW_YEAR_ORDER = "order_id,time,item_id\n1,2026-01-01 00:30,tea\n"
CUSTOMER_DAY_ORDERS = "email,date,sku\nada@example.com,2026-03-01,tea\nada@example.com,2026-03-01,pot\n"


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Run a command on the data directory `shop`, with `toml` as the only cobuy.toml and `rows` in orders.csv."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, shop="shop", toml="", rows=""):
        (tmp_path / "cobuy.toml").write_text(toml)
        (tmp_path / "orders.csv").write_text(rows)
        return CliRunner().invoke(app, [*arguments, "--data", shop], catch_exceptions=False).stdout

    return run


def read_status(run_command, **options):
    return json.loads(run_command("status", "--json", **options))


@pytest.mark.parametrize("has_rules_file", [True, False], ids=["format 3", "format 2"])
def test_command_without_the_settings_file_uses_the_stored_rules(run_command, tmp_path, has_rules_file):
    run_command("import", "orders.csv", toml=BERLIN_RULES, rows=NEW_YEAR_ORDER)
    if not has_rules_file:
        (tmp_path / "shop" / "rules.json").unlink()
    run_command("import", "orders.csv", rows=NEW_YEAR_ORDER.replace("\n1,", "\n2,"))
    assert read_status(run_command)["clock"] == "2026-01-01T00:30:00+01:00"


def test_explicit_rule_replaces_the_stored_value_and_leaves_the_others(run_command, tmp_path, monkeypatch):
    run_command("import", "orders.csv", toml=BERLIN_RULES, rows=NEW_YEAR_ORDER)
    monkeypatch.setenv("COBUY_RULES__TIME_ZONE", "UTC")
    run_command("import", "orders.csv", rows=NEW_YEAR_ORDER)
    rules = json.loads((tmp_path / "shop" / "rules.json").read_text())["rules"]
    assert (rules["time_zone"], rules["window_months"]) == ("UTC", 3)


def test_restore_into_a_new_shop_keeps_the_rules(run_command):
    run_command("import", "orders.csv", toml=BERLIN_RULES, rows=NEW_YEAR_ORDER)
    run_command("backup", "backup.zip")
    run_command("restore", "backup.zip", shop="restored")
    assert read_status(run_command, shop="restored")["clock"] == "2026-01-01T00:30:00+01:00"


def test_secret_is_readable_by_the_owner_only(run_command, tmp_path):
    path = tmp_path / "shop" / "store" / "secret"
    for _ in ("created", "left readable by an earlier version"):
        run_command("import", "orders.csv", rows=CUSTOMER_DAY_ORDERS)
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        path.chmod(0o644)


def test_restore_replaces_an_unused_secret_so_that_a_later_import_counts_once(run_command):
    run_command("import", "orders.csv", rows=CUSTOMER_DAY_ORDERS)
    run_command("backup", "backup.zip")
    run_command("import", "orders.csv", rows=NEW_YEAR_ORDER, shop="other")
    run_command("backup", "other.zip", shop="other")  # creates its secret
    run_command("restore", "backup.zip", shop="other")
    run_command("import", "orders.csv", rows=CUSTOMER_DAY_ORDERS, shop="other")
    assert read_status(run_command, shop="other")["orders"] == 2


def test_restore_is_refused_if_both_secrets_are_in_use(run_command):
    for shop in ("shop", "other"):
        run_command("import", "orders.csv", rows=CUSTOMER_DAY_ORDERS, shop=shop)
    run_command("backup", "backup.zip")
    with pytest.raises(ConfigError, match="would count twice"):
        run_command("restore", "backup.zip", shop="other")
    assert read_status(run_command, shop="other")["orders"] == 1


def test_exported_subscriber_secret_does_not_break_commands_in_other_directories(run_command, monkeypatch):
    monkeypatch.setenv("COBUY_ALERTS__SUBSCRIBERS__ACME__SECRET", "whsec_" + "A" * 44)
    run_command("import", "orders.csv", rows=NEW_YEAR_ORDER)
    assert "live again" in run_command("rollback", "bundles", "--undo")
