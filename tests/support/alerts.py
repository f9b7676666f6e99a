"""Orders in which the tag "linen" surges, and a local webhook receiver."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import override

from standardwebhooks import Webhook

from cobuy.alerts.alert import Alert, compute_alert_id
from tests.support.shops import make_order

SECRET = "whsec_" + base64.b64encode(b"a key that is only for these tests").decode()


def make_line(item_id, *tags, merchant="acme", **fields):
    return {"item_id": item_id, "title": f"The {item_id}", "tags": tags, "merchant": merchant, **fields}


def generate_monthly_orders(month, **counts):
    """Return `counts[tag]` orders for each tag, spread over the month's first five days."""
    return [
        make_order(
            f"{month}-{tag}-{n}", make_line(f"{tag} shirt", tag), time=f"{month}-0{1 + n % 5}T10:00Z", community="women"
        )
        for tag, count in counts.items()
        for n in range(count)
    ]


def generate_surge_orders(before="2020-02", now="2020-03"):
    return generate_monthly_orders(before, wool=100, silk=100, linen=4) + generate_monthly_orders(
        now, wool=30, silk=30, linen=40
    )


def make_alert(tag="linen", merchant="acme", month="2020-03", **fields):
    key = {"kind": "trend", "month": month, "community": "women", "tag": tag, "merchant": merchant}
    metrics = {"probability": 0.8, "recent_units": 40, "last_year_units": 4, "compared_with": "2019-03"}
    return Alert(id=compute_alert_id(**key), **key, **{"headline": f"{tag} will trend"} | metrics | fields)


class WebhookReceiver(ThreadingHTTPServer):
    """`get_status_code` gives the status for a request's JSON."""

    def __init__(self, get_status_code):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.get_status_code, self.requests, self.accepted = get_status_code, [], []
        self.url = f"http://127.0.0.1:{self.server_port}/hook?token=hush"

    @property
    def subscriber(self):
        return {"webhook": self.url, "secret": SECRET}

    def get_verified_alerts(self):
        return [Webhook(SECRET).verify(body, headers) for body, headers in self.accepted]


class _Handler(BaseHTTPRequestHandler):
    @override
    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers)
        self.server.requests.append(request)
        if (status := self.server.get_status_code(json.loads(request[0]))) == 200:
            self.server.accepted.append(request)
        self.send_response(status)
        self.end_headers()

    @override
    def log_message(self, *_):
        pass


@contextmanager
def start_receiver(get_status_code=lambda body: 200):
    with WebhookReceiver(get_status_code) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def fail_first_requests(failure_count):
    statuses = iter([503] * failure_count)
    return lambda body: next(statuses, 200)
