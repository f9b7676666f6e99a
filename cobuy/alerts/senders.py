"""Sending one alert to one endpoint. URLs and secrets never appear in errors or logs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

import httpx
import msgspec
from pydantic import SecretStr
from standardwebhooks import Webhook

from cobuy.alerts.alert import Alert
from cobuy.config.alerts import Subscriber
from cobuy.runtime.text import sanitize_text
from streams.common.errors import UnavailableError

SendAlert = Callable[[Alert], Awaitable[None]]  # raises UnavailableError, with the reason

TIMEOUT_SECONDS = 15  # for a whole attempt
_CHAT_ESCAPES = str.maketrans("<>@", "‹›＠")  # chat services make links and mentions of these even in plain text

for _library in ("apprise", "httpx", "httpcore", "urllib3"):  # they log the URLs that they call
    logging.getLogger(_library).setLevel(logging.CRITICAL)
    logging.getLogger(_library).propagate = False  # whatever level they are given later


def create_http_client() -> httpx.AsyncClient:
    """Return a client without a connection limit, which unresponsive endpoints could exhaust."""
    return httpx.AsyncClient(timeout=None, limits=httpx.Limits(max_connections=None), headers={"User-Agent": "cobuy"})


def create_sender(subscriber: Subscriber, client: httpx.AsyncClient) -> SendAlert:
    if subscriber.apprise is not None:
        return wrap_blocking_sender(partial(_send_notification, subscriber.apprise))
    assert subscriber.webhook is not None and subscriber.secret is not None
    return partial(_post_webhook, client, subscriber.webhook, Webhook(subscriber.secret.get_secret_value()))


def wrap_blocking_sender(send: Callable[[Alert], None]) -> SendAlert:
    """Run `send` on a dedicated thread. In a shared pool, unresponsive endpoints would occupy every thread."""
    executor = ThreadPoolExecutor(1, "alerts")
    return lambda alert: asyncio.wrap_future(executor.submit(send, alert))


async def try_send(send: SendAlert, alert: Alert) -> str | None:
    """Return None on success, otherwise the reason for the failure."""
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await send(alert)
    except UnavailableError as error:
        return str(error)
    except TimeoutError:
        return f"no answer in {TIMEOUT_SECONDS} seconds"
    except Exception as error:  # its text may quote the url
        return type(error).__name__
    return None


async def send_test_alerts(subscribers: Mapping[str, Subscriber]) -> dict[str, str | None]:
    """Send a test alert to each of `subscribers`, ignoring its filters. Return the result of `try_send` by name."""
    month = f"{datetime.now(UTC):%Y-%m}"
    alert = Alert(
        id=uuid4().hex,  # a receiver that discards duplicates must still show a second test
        kind="test",
        month=month,
        community="everyone",
        tag="test",
        merchant=None,
        headline="This is a test alert from cobuy",
        probability=1,
        recent_units=0,
        last_year_units=0,
        compared_with=month,
    )
    async with create_http_client() as client:
        attempts = [try_send(create_sender(subscriber, client), alert) for subscriber in subscribers.values()]
        return dict(zip(subscribers, await asyncio.gather(*attempts), strict=True))


async def _post_webhook(client: httpx.AsyncClient, url: SecretStr, signer: Webhook, alert: Alert) -> None:
    body, now = msgspec.json.encode(alert).decode(), datetime.now(UTC)
    headers = {
        "Content-Type": "application/json",
        "webhook-id": alert.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signer.sign(alert.id, now, body),
    }
    async with client.stream("POST", url.get_secret_value(), content=body, headers=headers) as response:
        if not response.is_success:  # the body, of any size, is never read
            raise UnavailableError(f"HTTP {response.status_code}")


def _send_notification(url: SecretStr, alert: Alert) -> None:
    import apprise  # slow to load, and most shops never need it

    services = apprise.Apprise()
    if not services.add(url.get_secret_value()):
        raise UnavailableError("apprise does not understand the address")
    body = "\n".join(map(_escape_text, _format_details(alert)))
    if not services.notify(body, _escape_text(alert.headline), body_format=apprise.NotifyFormat.TEXT):
        raise UnavailableError("the service refused it, or cannot be reached")


def _format_details(alert: Alert) -> list[str]:
    period = "this month so far" if alert.kind == "surge" else "in the last whole month"
    lines = [
        f"Units sold: {alert.recent_units:,.10g} {period}, {alert.last_year_units:,.10g} in {alert.compared_with}."
    ]
    if alert.items:
        lines.append("Items with this tag:" if alert.merchant is None else f"Items of {alert.merchant} with this tag:")
        lines += (f"- {item.title} ({item.item_id})" if item.title else f"- {item.item_id}" for item in alert.items)
    if alert.regions:
        regions = ", ".join(f"{region.region} ({region.units:,.10g} units)" for region in alert.regions)
        lines.append(f"Most demand for {alert.category} is expected in {regions}.")
    return lines


def _escape_text(text: str) -> str:
    return sanitize_text(text.translate(_CHAT_ESCAPES))
