"""Merchandising rules over HTTP and through `cobuy rules`, in an embedded shop."""

import json

import pytest
from typer.testing import CliRunner

from cobuy.cli.main import app
from cobuy.runtime.shop import DEMO_MARKER_FILE_NAME
from streams.common.errors import CobuyError
from tests.support.service import start_service, wait_until
from tests.support.shops import encode_events, make_order, open_ingest_client

BLOCK = {"action": "block", "match": {"categories": ["CIGARETTES"]}}
PIN = {"action": "pin", "match": {"items": ["gum"]}, "ends_at": "2199-01-01T00:00:00Z"}
READ_HEADERS, WRITE_HEADERS = ({"Authorization": f"Bearer token-to-{access}"} for access in ("read", "write"))


@pytest.fixture
def data_directory(tmp_path):
    orders = [make_order(str(number), "beer", {"item_id": "camel", "category": "Cigarettes"}) for number in range(5)]
    with open_ingest_client(tmp_path / "shop") as (client, _):
        client.write_orders(encode_events([*orders, make_order("5", "beer", "nuts"), make_order("6", "gum")]), "test")
    return tmp_path / "shop"


def run_command(data_directory, *arguments, stdin=None):
    result = CliRunner().invoke(app, [*map(str, arguments), "--data", data_directory], stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_rules_are_written_listed_and_applied_by_a_service(data_directory):
    env = {"COBUY_READ_TOKEN": "token-to-read", "COBUY_WRITE_TOKEN": "token-to-write"}
    run_command(data_directory, "rules", "put", "gum", json.dumps(PIN))
    with start_service(data_directory, "--roles", "ingest,serve", env=env) as service:
        client = service.client
        client.headers.update(READ_HEADERS)

        def get_offered_ids():
            reply = client.get("/v1/items/beer/bundles").json()
            assert reply == client.post("/v1/bundles", json={"items": ["beer"]}).json()
            return [offer["item_id"] for offer in reply["items"]]

        assert get_offered_ids() == ["gum", "camel", "nuts"]
        assert client.put("/v1/rules/tobacco", json=BLOCK).status_code == 403
        assert client.delete("/v1/rules/gum").status_code == 403
        assert client.get("/v1/rules/tobacco").status_code == 404
        for path, rule in (("/v1/rules/tobacco", BLOCK | {"match": {}}), ("/v1/rules/a%2Fb", BLOCK)):
            assert client.put(path, json=rule, headers=WRITE_HEADERS).status_code == 400

        assert client.put("/v1/rules/tobacco", json=BLOCK, headers=WRITE_HEADERS).json() == BLOCK
        assert client.get("/v1/rules/tobacco").json() == BLOCK
        assert client.get("/v1/rules").json() == {"gum": PIN, "tobacco": BLOCK}
        assert json.loads(run_command(data_directory, "rules", "show", "tobacco")) == BLOCK
        wait_until(lambda: get_offered_ids() == ["gum", "nuts"])

        run_command(data_directory, "rules", "delete", "gum")
        assert [client.delete("/v1/rules/tobacco", headers=WRITE_HEADERS).status_code for _ in range(2)] == [204, 404]
        assert client.get("/v1/rules").json() == {}
        wait_until(lambda: get_offered_ids() == ["camel", "nuts", "gum"])
        operations = client.get("/openapi.json").json()["paths"]["/v1/rules/{rule_id}"]
        assert operations.keys() == {"get", "put", "delete"}


def test_the_command_line_applies_rules_and_a_backup_restores_them(data_directory, tmp_path):
    (tmp_path / "rule.json").write_text(json.dumps(PIN))
    run_command(data_directory, "rules", "put", "gum", tmp_path / "rule.json")
    run_command(data_directory, "rules", "put", "tobacco", "-", stdin=json.dumps(BLOCK))
    run_command(data_directory, "rules", "delete", "gum")
    run_command(data_directory, "backup", tmp_path / "backup.zip")
    run_command(tmp_path / "restored", "restore", tmp_path / "backup.zip")
    listing = run_command(tmp_path / "restored", "rules", "list")
    assert '{"categories":["CIGARETTES"]}' in listing
    assert "gum" not in listing
    offers = run_command(tmp_path / "restored", "bundles", "beer")
    assert "nuts" in offers
    assert "camel" not in offers


def test_the_directory_of_the_demo_accepts_rules(data_directory):
    (data_directory / DEMO_MARKER_FILE_NAME).touch()
    run_command(data_directory, "rules", "put", "tobacco", json.dumps(BLOCK))
    assert json.loads(run_command(data_directory, "rules", "show", "tobacco")) == BLOCK


def test_a_missing_rule_and_one_over_the_limit_are_refused(data_directory, monkeypatch):
    monkeypatch.setattr("cobuy.operations.rule_store.MAX_RULE_COUNT", 1)
    for rule in (BLOCK, PIN):
        run_command(data_directory, "rules", "put", "first", json.dumps(rule))
    with pytest.raises(CobuyError, match="limit of 1 rules"):
        run_command(data_directory, "rules", "put", "second", json.dumps(BLOCK))
    for command in ("show", "delete"):
        with pytest.raises(CobuyError, match='there is no rule "second"'):
            run_command(data_directory, "rules", command, "second")
