import asyncio
import json

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from cobuy.alerts.alert import AlertItem, AlertRegion
from cobuy.alerts.senders import create_http_client, create_sender, send_test_alerts, try_send
from cobuy.config.alerts import Subscriber
from tests.support.alerts import SECRET, make_alert, start_receiver

MARKUP_TEXT = "<!channel> <b>“été”</b> @everyone\r\nBcc: x"


def send_alert(subscriber, alert):
    async def run():
        async with create_http_client() as client:
            return await try_send(create_sender(Subscriber(**subscriber), client), alert)

    return asyncio.run(run())


def test_a_webhook_carries_text_verbatim_under_the_signature():
    with start_receiver() as server:
        assert send_alert(server.subscriber, make_alert(MARKUP_TEXT)) is None
    assert server.get_verified_alerts()[0]["tag"] == MARKUP_TEXT
    body, headers = server.accepted[0]
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(body.replace(b"acme", b"bolt"), headers)


def test_a_message_for_people_has_the_facts_and_no_markup_or_mentions():
    alert = make_alert(
        MARKUP_TEXT, items=[AlertItem("A7", MARKUP_TEXT)], category="shirts", regions=[AlertRegion("SP", 1200.5)]
    )
    with start_receiver() as server:
        assert send_alert({"apprise": f"json://127.0.0.1:{server.server_port}"}, alert) is None
    message, escaped = json.loads(server.accepted[0][0]), "‹!channel› ‹b›“été”‹/b› ＠everyone  Bcc: x"
    assert message["title"] == f"{escaped} will trend"
    assert message["message"].splitlines() == [
        "Units sold: 40 in the last whole month, 4 in 2019-03.",
        "Items of acme with this tag:",
        f"- {escaped} (A7)",
        "Most demand for shirts is expected in SP (1,200.5 units).",
    ]


def test_a_test_alert_reports_each_subscribers_problem_without_the_address(caplog):
    with start_receiver() as good, start_receiver(lambda body: 404) as gone, caplog.at_level("DEBUG"):
        subscribers = {
            "good": Subscriber(**good.subscriber, tags=["silk"]),
            "gone": Subscriber(**gone.subscriber),
            "chat": Subscriber(apprise=f"json://127.0.0.1:{gone.server_port}/hush"),
            "typo": Subscriber(apprise="slak://hush"),
        }
        assert asyncio.run(send_test_alerts(subscribers)) == {
            "good": None,
            "gone": "HTTP 404",
            "chat": "the service refused it, or cannot be reached",
            "typo": "apprise does not understand the address",
        }
    assert good.get_verified_alerts()[0]["kind"] == "test" and "hush" not in caplog.text
