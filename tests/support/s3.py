"""A mock S3 server on the loopback interface."""

import uuid
from contextlib import contextmanager

import httpx
from moto.server import ThreadedMotoServer

from streams.storage.object_store import ObjectStore
from tests.support.broker import find_free_port


@contextmanager
def run_s3_server():
    """Yield the endpoint of a server that has the bucket `shops`."""
    server = ThreadedMotoServer("127.0.0.1", port := find_free_port(), verbose=False)
    server.start()
    try:
        httpx.put(f"http://127.0.0.1:{port}/shops", trust_env=False).raise_for_status()
        yield f"http://127.0.0.1:{port}"
    finally:
        server.stop()


def create_s3_store(monkeypatch, endpoint):
    """Return an object store with a unique prefix on the server at `endpoint`."""
    variables = {"ENDPOINT_URL": endpoint, "ALLOW_HTTP": "true", "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b"}
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    return ObjectStore(f"s3://shops/{uuid.uuid4().hex}")
