"""The JSON events that shops send: orders, cancellations and refunds. Decoding drops unknown fields.

The class names and docstrings are published in the JSON schemas and in the OpenAPI document.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct

from streams.common import limits

Name = Annotated[str, Meta(max_length=limits.MAX_ID_LENGTH)]
Label = Name | int
Id = Annotated[str, Meta(min_length=1, max_length=limits.MAX_ID_LENGTH)] | int
Title = Annotated[str, Meta(max_length=limits.MAX_TITLE_LENGTH)]
Tags = Annotated[list[Name], Meta(max_length=limits.MAX_TAGS)]
Price = Annotated[float, Meta(ge=0, le=limits.MAX_PRICE, description="Per unit, in major units")]
Quantity = Annotated[float, Meta(ge=-limits.MAX_QUANTITY, le=limits.MAX_QUANTITY)]
Time = Annotated[str, Meta(max_length=64, description="ISO 8601; without an offset, the shop's time zone")]


# This is the only declaration of an order line's fields: the stored record, the table columns, the catalog and
# `ItemUpdate` are derived from it. To add a field, append `name: Label | None = None`, or the same with `Title`,
# `Tags` or `Price`. Stored records are positional, so never insert, reorder or remove a field.
class Line(Struct, omit_defaults=True, gc=False):
    """One item of an order. The quantity is 1 when absent; a negative one is a return."""

    item_id: Id
    quantity: Quantity | None = None
    price: Price | None = None
    title: Title | None = None
    category: Label | None = None
    tags: Tags | None = None
    merchant: Label | None = None
    product_id: Label | None = None  # shared by the items that are variants of one product
    variant_title: Title | None = None  # the option values, such as "M / Blue"


class OrderEvent(Struct, omit_defaults=True, gc=False):
    """An order, a new version of it, its cancellation (`"status": "cancelled"`) or, with `refund_id`, a refund."""

    order_id: Id
    time: Time
    lines: Annotated[list[Line], Meta(max_length=limits.MAX_LINES)] | None = None
    updated_at: Time | None = None
    status: Name | None = None
    refund_id: Id | None = None
    community: Label | None = None
    region: Label | None = None
    currency: Name | None = None
    # Shops may already send a field of this name with another meaning, so more types than bool are valid.
    test: Annotated[bool | int | Name, Meta(description="true for a test order, which does not count")] | None = None
    lines_only: Annotated[bool, Meta(description="true to keep the stored order's time and labels")] | None = None


# The annotations of the line fields that describe the item, and not the sale.
ATTRIBUTE_ANNOTATIONS = {
    name: annotation
    for name, annotation in Line.__annotations__.items()
    if annotation in (Title | None, Label | None, Tags | None)
}


class DeadLetter(Struct, omit_defaults=True):
    """A record that was set aside. It holds only fields that cobuy knows, so no personal data."""

    reason: str
    source: Annotated[str, Meta(description="Topic, partition and offset, or file and row")]
    record: dict[str, Any] | None = None
