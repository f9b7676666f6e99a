import base64
import io
import json
import logging
import threading
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import override

import fastavro
import pytest

from streams.adapters.schema_registry import SchemaRegistryDecoder
from streams.common.errors import ConfigError, DataError, UnavailableError
from streams.ingest.decoder import EventDecoder
from tests.support.shops import make_order

MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
LINE = [{"name": "item_id", "type": "long"}, {"name": "price", "type": ["null", MONEY]}]
AVRO = {
    "type": "record",
    "name": "Order",
    "fields": [
        {"name": "order_id", "type": "string"},
        {"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "lines", "type": {"type": "array", "items": {"type": "record", "name": "Line", "fields": LINE}}},
    ],
}
SCHEMAS = {
    "1": {"schema": json.dumps(AVRO)},
    "2": {"schema": json.dumps({"title": "Order", "type": "object"}), "schemaType": "JSON"},
    "3": {"schema": 'syntax = "proto3";', "schemaType": "PROTOBUF"},
    "4": {
        "schema": json.dumps(
            AVRO | {"fields": [*AVRO["fields"][:2], {"name": "lines", "type": {"type": "array", "items": "Line"}}]}
        ),
        "references": [{"name": "Line", "subject": "line", "version": 1}],
    },
    "/subjects/line/versions/1": {
        "subject": "line",
        "id": 5,
        "version": 1,
        "schema": json.dumps(AVRO["fields"][2]["type"]["items"]),
    },
}


class RegistryHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        schema = SCHEMAS.get(self.path.partition("?")[0].removeprefix("/schemas/ids/"))
        status, body = (200, schema) if schema else (404, {"error_code": 40403, "message": "Schema not found"})
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"key:hush/hush@").decode():
            status, body = 401, {"error_code": 401, "message": "Unauthorized"}
        status, body = self.server.failure_response or (status, body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    @override
    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), RegistryHandler) as server:
        server.failure_response, server.url = None, f"http://key:hush/hush%40@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def encode_frame(schema_id, payload):
    return b"\0" + schema_id.to_bytes(4) + payload


def encode_avro_order():
    lines = [{"item_id": 12, "price": Decimal("9.50")}, {"item_id": 13, "price": None}]
    fastavro.schemaless_writer(
        payload := io.BytesIO(), AVRO, {"order_id": "1", "time": datetime(2026, 3, 1, 10, tzinfo=UTC), "lines": lines}
    )
    return encode_frame(1, payload.getvalue())


def test_avro_and_json_schema_decode_to_same_order_as_plain_json(server):
    json_record = json.dumps(make_order("1", {"item_id": "12", "price": 9.5}, "13")).encode()
    batch = EventDecoder("UTC", SchemaRegistryDecoder(server.url).decode_record).decode_batch(
        [json_record, encode_avro_order(), encode_frame(2, json_record)], str
    )
    assert batch.orders == [batch.orders[0]] * 3


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (b"\0\0", "too short"),
        (encode_frame(9, b"{}"), "schema 9 is not in the Schema Registry"),
        (encode_frame(3, b"{}"), "schema 3 is PROTOBUF"),
        (encode_avro_order()[:9], "does not match schema 1"),
        (encode_frame(2, b"Quillfeather"), "^the record does not match schema 2$"),
    ],
)
def test_invalid_record_raises_data_error(server, record, reason):
    with pytest.raises(DataError, match=reason):
        SchemaRegistryDecoder(server.url).decode_record(record)


@pytest.mark.parametrize("failure_response", [(503, {}), (401, {}), (404, {}), (200, "a login page")])
def test_failing_registry_is_unavailable_until_it_recovers(server, failure_response):
    decoder = SchemaRegistryDecoder(server.url)
    server.failure_response = failure_response
    with pytest.raises(UnavailableError):
        decoder.decode_record(encode_avro_order())
    server.failure_response = None
    assert json.loads(decoder.decode_record(encode_avro_order()))["order_id"] == "1"


def test_cached_schemas_work_during_outage_and_credentials_are_never_logged(server, caplog):
    caplog.set_level(logging.DEBUG)
    decoder = SchemaRegistryDecoder(server.url)
    record_with_reference = encode_frame(4, encode_avro_order()[5:])
    expected = decoder.decode_record(encode_avro_order())
    with pytest.raises(DataError):
        decoder.decode_record(record_with_reference[:6])
    server.shutdown()
    server.server_close()
    assert decoder.decode_record(encode_avro_order()) == decoder.decode_record(record_with_reference) == expected
    with pytest.raises(UnavailableError, match="no valid response") as outage_error:
        decoder.decode_record(encode_frame(2, b"{}"))
    with pytest.raises(ConfigError) as config_error:
        SchemaRegistryDecoder("key:hush@registry")
    assert "hush" not in f"{outage_error.value} {config_error.value} {caplog.text}"
