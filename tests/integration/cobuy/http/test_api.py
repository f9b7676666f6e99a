"""The HTTP API of one embedded service."""

import base64
import hmac
import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from index.schema import DEFAULT_LIMIT
from streams.common import limits
from tests.support.broker import ROOT
from tests.support.counting import generate_events
from tests.support.service import run_cobuy, start_service, wait_until
from tests.support.shops import make_order

SECRET = "shopify-secret"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with start_service(
        tmp_path_factory.mktemp("shop"), "--roles", "ingest,serve", env={"COBUY_SHOPIFY_SECRET": SECRET}
    ) as service:
        assert request_bundle(service, items=["a"])["items"] == []
        service.client.post("/v1/orders", json=generate_events(200)).raise_for_status()
        wait_until(lambda: len(request_bundle(service, items=["i1"])["items"]) == DEFAULT_LIMIT)
        yield service


def request_bundle(service, **request):
    return service.client.post("/v1/bundles", json=request).raise_for_status().json()


def request_item_bundle(service, item_id, **query):
    return service.client.get(f"/v1/items/{quote(item_id, safe='')}/bundles", params=query).raise_for_status().json()


def get_offered_ids(reply):
    return [offer["item_id"] for offer in reply["items"]]


def test_a_new_pair_is_offered_without_training_until_it_is_unavailable(service):
    service.client.post("/v1/orders", json=[make_order(f"k{n}", "kite", "string") for n in range(3)])
    wait_until(lambda: get_offered_ids(request_bundle(service, items=["kite"]))[:1] == ["string"])
    first_offer = request_item_bundle(service, "kite")["items"][0]
    assert (first_offer["item_id"], first_offer["reason"]) == ("string", "bought with kite in 3 orders")
    service.client.post("/v1/items", json=[{"item_id": "string", "available": False}]).raise_for_status()
    wait_until(lambda: "string" not in get_offered_ids(request_item_bundle(service, "kite")))
    assert request_item_bundle(service, "kite")["items"]


def test_every_offer_closes_the_gap_to_a_threshold(service):
    request = {"items": ["i1"], "subtotal": 395.5}
    assert any(offer["price"] < 4.5 for offer in request_bundle(service, **request)["items"])
    reply = request_bundle(service, **request, threshold=400)
    assert reply["gap"] == 4.5
    assert reply["items"]
    assert all(offer["price"] >= 4.5 for offer in reply["items"])


@pytest.mark.parametrize("item", ["a/b", "50% off?", "a//b/", "ünï 码"])
def test_any_id_can_be_looked_up_in_a_path(service, item):
    service.client.post("/v1/orders", json=make_order(f"with {item}", item, f"partner of {item}"))
    wait_until(lambda: get_offered_ids(request_item_bundle(service, item))[:1] == [f"partner of {item}"])


def test_invalid_order_becomes_a_dead_letter_and_the_others_are_accepted(service):
    initial_status = service.client.get("/v1/status").json()
    reply = service.client.post("/v1/orders", json=[make_order("fine", "a"), make_order("late", "a", time="soon")])
    assert (reply.status_code, reply.json()["accepted"]) == (200, 1)
    assert reply.json()["rejected"][0]["source"] == "POST /v1/orders, order 2"
    assert "not an ISO 8601 time" in (service.data_directory / "dead-letters.jsonl").read_text()
    final_status = json.loads(run_cobuy("status", "--json", data=service.data_directory).stdout)
    assert (final_status["orders"], final_status["rejected"]) == (
        initial_status["orders"] + 1,
        initial_status["rejected"] + 1,
    )


@pytest.mark.parametrize(
    ("path", "body", "status", "detail"),
    [
        ("/v1/orders", "{", 400, "not valid JSON"),
        ("/v1/orders", json.dumps([1] * (limits.MAX_REQUEST_RECORDS + 1)), 400, "limit of 50000"),
        ("/v1/orders", " " * (limits.MAX_BODY_BYTES + 1), 413, "limit of 16777216 bytes"),
        ("/v1/bundles", json.dumps({"items": ["a"] * 501}), 400, "items: over the length limit of 500"),
        ("/v1/bundles", json.dumps({"items": [], "limit": 201}), 400, "limit: over the limit of 200"),
        ("/v1/bundles", " " * (1 + (1 << 20)), 413, "limit of 1048576 bytes"),
        ("/v1/items", json.dumps([{"item_id": "a", "price": 1e12}]), 400, "price: over the limit of"),
        ("/v1/items", json.dumps({"item_id": "a", "availble": False}), 400, 'did you mean "available"?'),
        ("/v1/bundles", json.dumps({"items": [], "treshold": 5}), 400, 'did you mean "threshold"?'),
        ("/v1/neighbourhood", json.dumps({"items": [], "limt": 5}), 400, 'did you mean "limit"?'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_input_over_a_limit_is_rejected_with_that_limit(service, path, body, status, detail):
    reply = service.client.post(path, content=body)
    assert reply.status_code == status
    assert detail in reply.json()["detail"]


def test_an_item_lookup_validates_limit_and_method(service):
    path = "/v1/items/i1/bundles"
    assert len(request_item_bundle(service, "i1", limit=3, other="x")["items"]) == 3
    assert service.client.get("/v1//items/i1/bundles/").is_success
    for limit in ("0", "201", "many", ""):
        reply = service.client.get(path, params={"limit": limit})
        assert (reply.status_code, reply.json()["detail"][:6]) == (400, "limit:")
    assert [service.client.request(method, path).status_code for method in ("POST", "OPTIONS")] == [405, 405]
    assert service.client.get("/v1/bundles").headers["allow"] == "POST"


def test_openapi_document_describes_the_lookup_routes(service):
    document = service.client.get("/openapi.json").json()
    cart, item = document["paths"]["/v1/bundles"]["post"], document["paths"]["/v1/items/{item_id}/bundles"]["get"]
    assert (cart["operationId"], item["operationId"]) == ("V1BundlesCartBundles", "V1ItemsItemIdBundlesItemBundles")
    assert cart["requestBody"]["content"]["application/json"]["schema"]["$ref"].endswith("/CartRequest")
    assert item["responses"]["200"]["content"]["application/json"]["schema"]["$ref"].endswith("/CartReply")
    assert [parameter["name"] for parameter in item["parameters"]] == ["item_id", "limit", "region"]
    assert item["parameters"][1]["schema"]["maximum"] == limits.MAX_LIMIT
    assert service.client.get("/schema/openapi.json").json() == document


@pytest.mark.parametrize(("path", "media_type"), [("/", "text/html"), ("/static/main.js", "text/javascript")])
def test_static_file_has_security_headers(service, path, media_type):
    headers = service.client.get(path).raise_for_status().headers
    assert headers["content-type"].startswith(media_type)
    assert headers["content-security-policy"].startswith("default-src 'self';")
    assert (headers["x-content-type-options"], headers["cache-control"]) == ("nosniff", "no-cache")


@pytest.mark.parametrize("path", ["missing.js", "main.js/x", "x" * 300, "../schemas.py"], ids=lambda path: path[:20])
def test_invalid_static_path_is_not_found(service, path):
    # The `target` extension sends the path as it is; httpx would otherwise resolve "..".
    reply = service.client.get("/", extensions={"target": f"/static/{path}".encode()})
    assert (reply.status_code, reply.json()) == (404, {"detail": "Not Found"})


@pytest.mark.parametrize(
    "headers", [{"Origin": "https://elsewhere.example"}, {"Origin": "null"}, {"Host": "rebound.example"}]
)
def test_service_without_tokens_rejects_other_origins_and_hosts(service, headers):
    assert service.client.post("/v1/orders", json=make_order("x", "a"), headers=headers).status_code == 403
    assert service.client.get("/v1/status", headers=headers).status_code == 403
    assert service.client.get("/v1/items/a/bundles", headers=headers).status_code == 403
    assert service.client.get("/v1/status", headers={"Origin": service.url}).status_code == 200


def test_shopify_webhook_requires_a_valid_signature(service):
    body = (ROOT / "tests/support/import_fixtures/shopify_order.json").read_bytes()

    def post_webhook(secret):
        signature = base64.b64encode(hmac.digest(secret.encode(), body, "sha256"))
        return service.client.post("/v1/webhooks/shopify", content=body, headers={"X-Shopify-Hmac-Sha256": signature})

    assert post_webhook("another secret").status_code == 401
    assert post_webhook(SECRET).json()["accepted"] == 1


def test_an_import_reaches_the_running_service(service, tmp_path):
    (tmp_path / "orders.csv").write_text("order_id,time,item_id\nf1,2026-02-01,cup\nf1,2026-02-01,saucer\n")
    run_cobuy("import", tmp_path / "orders.csv", data=service.data_directory)
    wait_until(lambda: get_offered_ids(request_bundle(service, items=["cup"]))[:1] == ["saucer"])


def test_second_service_on_the_data_directory_exits_with_an_error(service):
    with start_service(service.data_directory, "--roles", "ingest", ready=False) as second_service:
        assert second_service.process.wait(60) == 1
        assert "another cobuy process is using" in second_service.read_log()
    assert service.client.post("/v1/orders", json=make_order("still", "a")).is_success


def test_no_generated_request_gets_a_server_error_or_an_undocumented_reply(service, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json", "--checks", checks]
    options = ["--max-examples", "15", "--seed", "1", "--phases", "fuzzing", "--suppress-health-check", "all"]
    result = subprocess.run([*command, *options], capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stdout
    assert service.client.get("/readyz").is_success
