"""The adapter for Segment's e-commerce track events: Order Completed, Updated, Refunded and Cancelled."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct, field

from streams.common.errors import DataError
from streams.schema.events import Line, OrderEvent

_CALL_TYPES = ("track", "identify", "page", "screen", "group", "alias", "delete")
_ACTIONS_BY_EVENT_NAME = {
    "order completed": "complete",
    "completed order": "complete",
    "order updated": "update",
    "order refunded": "refund",
    "order cancelled": "cancel",
    "order canceled": "cancel",
}
_AMOUNT_KEYS = ("total", "subtotal", "revenue", "value", "amount", "refund_amount", "refundAmount", "shipping", "tax")


class _Product(Struct):
    product_id: str | int | None = None
    camel_case_id: str | int | None = field(default=None, name="productId")
    id: str | int | None = None
    sku: str | int | None = None
    name: str | None = None
    quantity: float | None = None
    price: float | None = None
    category: str | int | None = None
    brand: str | None = None


class _OrderProperties(Struct):
    order_id: str | int | None = None
    camel_case_id: str | int | None = field(default=None, name="orderId")
    refund_id: str | int | None = None
    currency: str | None = None
    community: str | int | None = None
    region: str | int | None = None
    products: list[_Product] | None = None
    test: bool | int | str | None = None


class _TrackCall(Struct, rename="camel"):
    properties: _OrderProperties
    message_id: str | int | None = None
    timestamp: str | None = None
    original_timestamp: str | None = None
    received_at: str | None = None
    sent_at: str | None = None


def convert_segment_document(document: dict[str, Any]) -> Sequence[OrderEvent | DataError] | None:
    """Convert a Segment call, or a batch of calls, to events. Return None if `document` is in another format."""
    if isinstance(batch := document.get("batch"), list):
        return [event for index, call in enumerate(batch) for event in _convert_batch_call(index, call)]
    if document.get("type") in _CALL_TYPES or ("event" in document and "properties" in document):
        return _convert_call(document)
    return None


def _convert_batch_call(index: int, call: object) -> Sequence[OrderEvent | DataError]:
    """Return the error of an invalid `call` instead of raising it, so that the other calls of the batch count."""
    try:
        return _convert_call(msgspec.convert(call, dict[str, Any]))
    except (msgspec.ValidationError, DataError) as error:
        return [DataError(f"batch[{index}]: {error}")]


def _convert_call(call: dict[str, Any]) -> list[OrderEvent]:
    """Return the event for `call`, or an empty list if the call changes no order."""
    action = _ACTIONS_BY_EVENT_NAME.get(str(call.get("event")).lower().replace("_", " ").strip())
    if action is None:
        return []
    track = msgspec.convert(call, _TrackCall, strict=False)
    order = track.properties
    order_id = _require_value("properties.order_id", order.order_id, order.camel_case_id)
    time = _require_value("timestamp", track.timestamp, track.original_timestamp, track.received_at, track.sent_at)
    # Without products, a refund withdraws the order only if it has no amount: an amount may be any part of the total.
    has_amount = any(call["properties"].get(key) not in (None, "") for key in _AMOUNT_KEYS)
    if action == "cancel" or (action == "refund" and not order.products and not has_amount):
        return [OrderEvent(order_id, time, status="cancelled")]
    if not order.products:
        if action == "complete":
            raise DataError("Order Completed has no properties.products")
        return []
    event = OrderEvent(order_id, time, [_convert_product(product) for product in order.products], test=order.test)
    if action == "refund":
        event.refund_id = _require_value("messageId", order.refund_id, track.message_id, time)
    else:
        event.community, event.region, event.currency = order.community, order.region, order.currency
        event.lines_only = action == "update" or None
    return [event]


def _convert_product(product: _Product) -> Line:
    item_id = _require_value("product_id or sku", product.product_id, product.camel_case_id, product.id, product.sku)
    return Line(item_id, product.quantity, product.price, product.name, product.category, merchant=product.brand)


def _require_value(field_name: str, *candidates: str | int | None) -> str:
    """Return the first of `candidates` that is not blank. If all are, raise a `DataError` that names `field_name`."""
    for candidate in candidates:
        if candidate not in (None, ""):
            return str(candidate)
    raise DataError(f"an order event has no {field_name}")
