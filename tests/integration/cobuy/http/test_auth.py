from tests.support.service import start_service
from tests.support.shops import make_order

READ_TOKEN, WRITE_TOKEN = "token-to-read", "token-to-write"


def test_each_route_requires_a_token_with_sufficient_access(tmp_path):
    env = {"COBUY_READ_TOKEN": READ_TOKEN, "COBUY_WRITE_TOKEN": WRITE_TOKEN}
    with start_service(tmp_path, "--roles", "ingest", env=env) as service:

        def get_statuses(method, path, **options):
            """Return the status codes with no token, a wrong token, the read token and the write token."""
            header_sets = [{}, *({"Authorization": f"Bearer {token}"} for token in ("wrong", READ_TOKEN, WRITE_TOKEN))]
            return [
                service.client.request(method, path, headers=headers, **options).status_code for headers in header_sets
            ]

        assert get_statuses("GET", "/v1/status") == [401, 401, 200, 200]
        assert get_statuses("GET", "/v1/items/a/bundles") == get_statuses("POST", "/v1/bundles") == [401, 401, 404, 404]
        for path in ("/v1/orders", "/v1/orders/", "/v1//orders"):
            assert get_statuses("POST", path, json=make_order("1", "a")) == [401, 401, 403, 200]
        assert get_statuses("POST", "/v1/items", json=[]) == [401, 401, 403, 200]
        for path in ("/healthz", "/readyz", "/metrics", "/", "/static/main.js", "/openapi.json"):
            assert get_statuses("GET", path) == [200] * 4
        assert READ_TOKEN not in service.read_log() + service.client.get("/metrics").text
