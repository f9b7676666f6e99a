"""The mapping of Shopify's fields, and the adapter for the order and refund JSON of its webhooks and REST Admin API.

The importer applies the same mapping to the CSV export, so an order has the same ids and regions in both formats.
"""

import base64
import hmac
from typing import Any

import msgspec
from msgspec import Struct

from streams.common.errors import DataError
from streams.schema.events import Line, OrderEvent
from streams.schema.status import is_cancelled_status

# For each field of `Line`, its sources as {JSON key: export column}. The first source that is not blank is used.
LINE_FIELD_SOURCES = {
    "item_id": {"sku": "Lineitem sku", "name": "Lineitem name"},
    "quantity": {"quantity": "Lineitem quantity"},  # not `current_quantity`, which is already net of refunds
    "price": {"price": "Lineitem price"},
    "title": {"name": "Lineitem name"},
    "merchant": {"vendor": "Vendor"},
}
# The export has neither `product_id` nor `variant_title`, but a line's name is "PRODUCT - VARIANT_TITLE". The variant
# follows the last " - " that is not inside a range such as "0 - 3 months". The catalog derives the product from it.
VARIANT_TITLE_PATTERN = r"^.+? - ((?:(?:[^-]|\S-\S)* / )?\d\d? - \d\d?\b(?:[^-]|\S-\S)*)$|^.+ - (.+)$"
# A region, such as "US-CA", joins the parts of the first address that has any. Both map a JSON key to its word in the
# export's column names, as in "Shipping Country".
REGION_ADDRESSES = {"shipping_address": "Shipping", "billing_address": "Billing"}
REGION_PARTS = {"country_code": "Country", "province_code": "Province"}
REGION_SEPARATOR = "-"
GIFT_CARD_CATEGORY = "Gift card"  # by which a gift card is recognized as not merchandise, whatever its title

# (field, JSON key) pairs with each field's first source last, so that its value overwrites the others.
_LINE_KEYS_BY_PRECEDENCE = [(name, key) for name, sources in LINE_FIELD_SOURCES.items() for key in reversed(sources)]
_DEFAULT_VARIANT_TITLE = "Default Title"  # of a product without options
_NON_ORDER_KEYS = ("abandoned_checkout_url", "invoice_url", "order_id")  # of checkouts, drafts and fulfillments


class _LineItem(Struct):
    quantity: float
    id: int | str | None = None
    sku: str | int | None = None
    name: str | None = None
    title: str | None = None
    product_id: int | str | None = None
    variant_title: str | None = None
    price: float | None = None
    vendor: str | None = None
    gift_card: bool | None = None

    def __post_init__(self) -> None:
        """Normalize `sku`, `name` and `variant_title` to the values that the export has."""
        self.sku = str(self.sku or "").strip()
        self.name = (self.name or " - ".join(filter(None, (self.title, self.variant_title)))).strip()
        if self.variant_title is not None:
            self.variant_title = "" if self.variant_title == _DEFAULT_VARIANT_TITLE else self.variant_title.strip()


class _RefundLine(Struct):
    quantity: float
    line_item_id: int | str | None = None
    line_item: _LineItem | None = None


class _Refund(Struct):
    id: int | str
    created_at: str | None = None
    order_id: int | str | None = None
    refund_line_items: list[_RefundLine] = []


class _Address(Struct):
    country_code: str | None = None
    province_code: str | None = None


class _Order(Struct):
    id: int | str
    created_at: str
    line_items: list[_LineItem]
    updated_at: str | None = None
    cancelled_at: str | None = None
    financial_status: str | None = None
    currency: str | None = None
    test: bool | None = None
    shipping_address: _Address | None = None
    billing_address: _Address | None = None
    refunds: list[_Refund] | None = None


def verify_webhook_signature(body: bytes, signature: str, secret: str) -> bool:
    """Return whether `signature`, the X-Shopify-Hmac-Sha256 header, is the HMAC of the raw `body` under `secret`."""
    expected = base64.b64encode(hmac.digest(secret.encode(), body, "sha256"))
    return bool(secret) and hmac.compare_digest(expected, signature.strip().encode(errors="replace"))


def convert_shopify_document(document: dict[str, Any]) -> list[OrderEvent] | None:
    """Convert a Shopify order or refund to events. Return None if `document` is in another format."""
    if len(document) == 1 and isinstance(payload := document.get("order", document.get("refund")), dict):
        document = payload
    if "refund_line_items" in document:
        return _convert_refund(msgspec.convert(document, _Refund, strict=False), None)
    if "line_items" not in document:
        return None
    if any(key in document for key in _NON_ORDER_KEYS):
        raise DataError("this has line_items but is not an order; send only order and refund events")
    return _convert_order(msgspec.convert(document, _Order, strict=False))


def _convert_order(order: _Order) -> list[OrderEvent]:
    """Return the order or its cancellation, followed by the refunds that it embeds."""
    if order.test:
        return [OrderEvent(str(order.id), order.created_at, updated_at=order.updated_at, test=True)]
    if order.cancelled_at or is_cancelled_status(order.financial_status):
        updated_at = order.updated_at or order.cancelled_at
        return [OrderEvent(str(order.id), order.created_at, updated_at=updated_at, status="cancelled")]
    lines = [_convert_line_item(line_item) for line_item in order.line_items]
    order_event = OrderEvent(
        str(order.id), order.created_at, lines, order.updated_at, region=_get_region(order), currency=order.currency
    )
    return [order_event, *(event for refund in order.refunds or [] for event in _convert_refund(refund, order))]


def _convert_line_item(line_item: _LineItem) -> Line:
    values = {
        field_name: value
        for field_name, key in _LINE_KEYS_BY_PRECEDENCE
        if (value := getattr(line_item, key)) or value == 0
    }
    if "item_id" not in values:
        raise DataError("a line item has neither a sku nor a name")
    return Line(
        **values,
        category=GIFT_CARD_CATEGORY if line_item.gift_card else None,
        product_id=str(line_item.product_id) if line_item.product_id else None,
        variant_title=line_item.variant_title or None,
    )


def _get_region(order: _Order) -> str | None:
    for address_key in REGION_ADDRESSES:
        address = getattr(order, address_key)
        if parts := [part for key in REGION_PARTS if address and (part := getattr(address, key))]:
            return REGION_SEPARATOR.join(parts)
    return None


def _convert_refund(refund: _Refund, order: _Order | None) -> list[OrderEvent]:
    """Convert a refund that is embedded in `order`, or sent alone. It has the same id either way, so it counts once."""
    order_id = order.id if order else refund.order_id
    time = refund.created_at or (order.created_at if order else None)
    if order_id is None or time is None:
        raise DataError("a refund needs its order_id and created_at")
    line_items_by_id = {item.id: item for item in order.line_items if item.id is not None} if order else {}
    lines = []
    for refund_line in refund.refund_line_items:
        if (line_item := line_items_by_id.get(refund_line.line_item_id or "", refund_line.line_item)) is None:
            raise DataError("a refund line lacks its line_item")
        lines.append(Line(_convert_line_item(line_item).item_id, refund_line.quantity))
    return [OrderEvent(str(order_id), time, lines, refund_id=str(refund.id))] if lines else []
