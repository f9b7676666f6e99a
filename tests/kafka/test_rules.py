"""Merchandising rules on Apache Kafka."""

import json

from tests.support.service import run_cobuy, start_service, wait_until
from tests.support.shops import make_order
from tests.support.topics import TopicReader, produce_events

BLOCK = {"action": "block", "match": {"categories": ["cigarettes"]}}
PIN = {"action": "pin", "match": {"items": ["gum"]}, "cart": {"items": ["beer"]}}


def get_offered_ids(reply):
    return [offer["item_id"] for offer in reply["items"]] if reply else []


def test_rules_reach_every_interface_and_survive_a_restart_without_local_state(kafka, prefix, tmp_path):
    env = {"COBUY_KAFKA__PREFIX": prefix, "COBUY_KAFKA__SESSION_SECONDS": "6"}
    flags = ("--brokers", kafka.address, "--roles", "ingest,serve")

    def run_rules_command(*arguments):
        return run_cobuy("rules", *arguments, "--brokers", kafka.address, env=env, cwd=tmp_path).stdout

    def wait_for_offers(service, expected_ids):
        wait_until(lambda: get_offered_ids(service.client.get("/v1/items/beer/bundles").json()) == expected_ids)
        wait_until(lambda: get_offered_ids(bundles.read_table().get("beer")) == expected_ids)

    with start_service(tmp_path / "first", *flags, env=env) as service:
        bundles, replies = (TopicReader(kafka.address, f"{prefix}.{topic}") for topic in ("bundles", "cart-bundles"))
        orders = [make_order(str(number), "beer", {"item_id": "camel", "category": "Cigarettes"}) for number in (1, 2)]
        service.client.post("/v1/orders", json=[*orders, make_order("3", "beer", "nuts"), make_order("4", "gum")])
        wait_for_offers(service, ["camel", "nuts", "gum"])

        service.client.put("/v1/rules/tobacco", json=BLOCK).raise_for_status()
        assert service.client.get("/v1/rules/tobacco").json() == BLOCK
        wait_for_offers(service, ["nuts", "gum"])
        produce_events(kafka.address, f"{prefix}.carts", [{"items": ["beer"]}])
        assert get_offered_ids(wait_until(replies.read_records)[0][1]) == ["nuts", "gum"]
        assert service.stop() == 0

    run_rules_command("put", "gum", json.dumps(PIN))
    with start_service(tmp_path / "second", *flags, env=env) as service:
        assert service.client.get("/v1/rules").json() == {"gum": PIN, "tobacco": BLOCK}
        wait_for_offers(service, ["gum", "nuts"])
        run_rules_command("delete", "tobacco")
        assert service.client.get("/v1/rules/tobacco").status_code == 404
        wait_for_offers(service, ["gum", "camel", "nuts"])
