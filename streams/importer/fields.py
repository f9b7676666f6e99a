"""The fields of order, item and region tables, and the header names that each is recognized by.

Fields, types and limits are derived from the event schema. A field added to `Line` or `ItemUpdate` is imported from
the column of its own name with no change here; other header names for it go in `_SYNONYMS`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from msgspec import Struct, inspect, structs

from streams.common.limits import MAX_ID_LENGTH
from streams.schema.events import Line, OrderEvent
from streams.schema.items import URL_FIELDS, ItemUpdate

# Comma-separated header names for each field, in order of precedence. The field's own name precedes them all.
_SYNONYMS = {
    "order_id": "order number, order no, order nr, order, order ref, order reference, invoice, invoice no, "
    "invoice number, invoice id, transaction id, transaction, transaction no, transaction number, basket id, "
    "receipt id, receipt number, receipt no, receipt, sale id, amazon order id, increment id, order name, "
    "order code, sales order, sales order number, bill no, bill number, ticket id, ticket number",
    "customer_id": "customer, customer number, customer no, user id, client id, buyer id, household id, "
    "member number, member id, customer email, email",
    "time": "order date, order time, order datetime, order timestamp, ordered at, created at, invoice date, "
    "transaction date, transaction timestamp, transaction time, purchase date, order purchase timestamp, "
    "sale date, date created, timestamp, datetime, date, created",
    "item_id": "sku, item sku, product sku, variant sku, lineitem sku, stock code, product id, item code, "
    "product code, item number, item no, product number, article id, article number, variant id, asin, upc, ean, "
    "gtin, barcode",
    "quantity": "qty, quantity ordered, qty ordered, quantity purchased, lineitem quantity, item quantity, units",
    "price": "unit price, price per unit, price each, lineitem price, item price, product price, variant price, "
    "sale price, selling price",
    "line_total": "line amount, item total, row total, sales value",
    "title": "item name, product name, product title, item title, lineitem name, item description, "
    "product description, description, product, item",
    "category": "product category, item category, category name, product category name, product type, category id, "
    "department",
    "tags": "product tags, item tags, attributes",
    "merchant": "merchant id, vendor, seller, seller id, supplier, brand",
    "product_id": "parent sku, item group id",  # "product id" is the item, unless a column precedes it in that list
    "url": "product url, link",
    "image_url": "image src, image link",
    "cost": "cost per item, unit cost",
    "community": "customer segment, segment, customer group",
    "region": "shipping region, shipping state, shipping province, ship state, customer state, state, province, "
    "shipping country, ship country, country",
    "currency": "currency code",
    "status": "order status, financial status",
    "test": "is test, test order, is test order, test mode",
    "available": "in stock",
}
_ITEM_SYNONYMS = _SYNONYMS | {
    "item_id": f"{_SYNONYMS['item_id']}, id",
    "region": "region id",  # in an item table, "country" is the item's origin
    "title": f"name, {_SYNONYMS['title']}",  # in an order table, "name" may be the customer's
}
_REGION_SYNONYMS = {
    "region": "region id, state, province, country, code, name",
    "latitude": "lat",
    "longitude": "lon, lng, long",
}


@dataclass(frozen=True)
class FieldSpec:
    """How a field's column is found, parsed and validated."""

    kind: Literal["id", "text", "status", "flag", "number", "coordinate", "boolean", "list", "time", "options", "url"]
    synonyms: tuple[str, ...] = ()
    is_label: bool = False  # a key that lines are grouped by, which a file may write as a number
    max_length: int = MAX_ID_LENGTH  # characters in a text, or in each entry of a list
    max_entry_count: float = math.inf
    minimum: float = -math.inf
    maximum: float = math.inf


type FieldSpecs = Mapping[str, FieldSpec]


def derive_field_specs(struct: type[Struct]) -> dict[str, FieldSpec]:
    """Return a spec for each field of `struct`, from its type annotation and `Meta` constraints."""
    return {field.name: _derive_spec(inspect.type_info(field.type)) for field in structs.fields(struct)}


def _derive_spec(field_type: inspect.Type) -> FieldSpec:
    """A union is parsed as its first member. A string that may also be an integer is a label."""
    match field_type:
        case inspect.Metadata(type=inner_type):
            return _derive_spec(inner_type)
        case inspect.UnionType(types=(first_type, *other_types)):
            return replace(_derive_spec(first_type), is_label=inspect.IntType() in other_types)
        case inspect.StrType(min_length=min_length, max_length=max_length):
            return FieldSpec("id" if min_length else "text", max_length=max_length or MAX_ID_LENGTH)
        case inspect.FloatType(ge=minimum, le=maximum) | inspect.IntType(ge=minimum, le=maximum):
            return FieldSpec(
                "number",
                minimum=-math.inf if minimum is None else minimum,
                maximum=math.inf if maximum is None else maximum,
            )
        case inspect.ListType(item_type=entry_type, max_length=max_length):
            return FieldSpec(
                "list", max_length=_derive_spec(entry_type).max_length, max_entry_count=max_length or math.inf
            )
        case inspect.DictType():
            return FieldSpec("options")
    return FieldSpec("boolean" if isinstance(field_type, inspect.BoolType) else "text")


def _add_synonyms(specs: FieldSpecs, synonyms: Mapping[str, str]) -> dict[str, FieldSpec]:
    return {
        name: replace(spec, synonyms=tuple(synonyms[name].split(", "))) if name in synonyms else spec
        for name, spec in specs.items()
    }


def _build_order_fields() -> dict[str, FieldSpec]:
    """Return the fields of an order table, in the order in which they are matched to columns and displayed."""
    event, line = derive_field_specs(OrderEvent), derive_field_specs(Line)
    signed_price = replace(line["price"], minimum=-line["price"].maximum)  # a return may have a negative price
    return {
        "order_id": replace(event["order_id"], is_label=False),
        "customer_id": FieldSpec("text"),
        "time": FieldSpec("time"),
        "time_of_day": FieldSpec("time"),
        "item_id": line["item_id"],
        "quantity": line["quantity"],
        "price": signed_price,
        "line_total": signed_price,
        **{name: spec for name, spec in line.items() if name != "price"},
        **{name: event[name] for name in ("community", "region", "currency")},
        "status": FieldSpec("status"),
        "test": FieldSpec("flag"),
        "updated_at": FieldSpec("time"),
        "refund_id": replace(event["refund_id"], is_label=False),
    }


def _build_item_fields() -> dict[str, FieldSpec]:
    specs = derive_field_specs(ItemUpdate)
    return specs | {name: replace(specs[name], kind="url") for name in URL_FIELDS} | {"updated_at": FieldSpec("time")}


ORDER_FIELDS = _add_synonyms(_build_order_fields(), _SYNONYMS)
ITEM_FIELDS = _add_synonyms(_build_item_fields(), _ITEM_SYNONYMS)
REGION_FIELDS = _add_synonyms(
    {
        "region": ORDER_FIELDS["region"],
        "latitude": FieldSpec("coordinate", minimum=-90, maximum=90),
        "longitude": FieldSpec("coordinate", minimum=-180, maximum=180),
    },
    _REGION_SYNONYMS,
)
