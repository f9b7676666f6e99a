"""The JSON item update that shops send. Its name and docstring are published in the JSON schemas and in OpenAPI."""

import re
from typing import Annotated, Any

from msgspec import Meta, defstruct, json

from streams.common import limits
from streams.schema.events import ATTRIBUTE_ANNOTATIONS, Id, Label, Name, Price, Time
from streams.schema.validation import decode_or_raise

RelatedItems = Annotated[list[Id], Meta(max_length=limits.MAX_RELATED_ITEMS)]
Options = Annotated[dict[Name, Label], Meta(max_length=limits.MAX_OPTIONS, description='Such as {"size": "M"}')]
Url = Annotated[str, Meta(max_length=limits.MAX_URL_LENGTH, description="An absolute http or https URL")]
URL_FIELDS = ("url", "image_url")
OVERRIDE_FIELDS = (
    *ATTRIBUTE_ANNOTATIONS,
    *("price", "available", "never_offer", "pinned", "blocked", "options", *URL_FIELDS, "brand", "cost"),
)
URL_PATTERN = r"(?i)^https?://[^\x00-\x20\x7f/\\?#][^\x00-\x1f\x7f]*$"  # for Python's `fullmatch` and for polars
_FieldName = Annotated[str, Meta(extra_json_schema={"enum": list(OVERRIDE_FIELDS)})]

_ItemAttributes: Any = defstruct(
    "_ItemAttributes",
    [("item_id", Id), *((name, annotation, None) for name, annotation in ATTRIBUTE_ANNOTATIONS.items())],
    omit_defaults=True,
)


class ItemUpdate(_ItemAttributes, forbid_unknown_fields=True):  # type: ignore[misc, call-arg]
    """Sets the fields that it names on one item; the rest stay as they are. `null` means absent."""

    price: Price | None = None
    available: Annotated[bool, Meta(description="false while sold out")] | None = None
    never_offer: Annotated[bool, Meta(description="true for postage, fees and the like")] | None = None
    pinned: Annotated[RelatedItems, Meta(description="Items always offered first with this one")] | None = None
    blocked: Annotated[RelatedItems, Meta(description="Items never offered with this one, nor it with them")] | None = (
        None
    )
    options: Options | None = None
    url: Url | None = None
    image_url: Url | None = None
    brand: Label | None = None
    cost: Price | None = None
    region: Annotated[Id, Meta(description="Restricts `available` to one region; no other field is valid")] | None = (
        None
    )
    unset: Annotated[list[_FieldName], Meta(description="Fields whose overrides are removed")] | None = None
    updated_at: Time | None = None

    def __post_init__(self) -> None:
        for name in self.unset or ():
            if name not in OVERRIDE_FIELDS:
                raise ValueError(f"unset: the valid entries are {', '.join(OVERRIDE_FIELDS)}")
            if getattr(self, name) is not None:
                raise ValueError(f"unset: the same update also sets {name}")
        for name in URL_FIELDS:
            if (url := getattr(self, name)) is not None and not re.fullmatch(URL_PATTERN, url):
                raise ValueError(f"{name}: not an absolute http or https URL")
        if self.region is not None:
            names = {name for name in OVERRIDE_FIELDS if getattr(self, name) is not None}.union(self.unset or ())
            if other_names := sorted(names - {"available"}):
                raise ValueError(f"region: only available can differ by region; send {other_names[0]} without region")
            if not names:
                raise ValueError("region: the update must also set or unset available")


ItemsBody = ItemUpdate | Annotated[list[ItemUpdate], Meta(max_length=limits.MAX_REQUEST_RECORDS)]
_decode_update = json.Decoder(ItemUpdate, strict=False).decode
_decode_body = json.Decoder(ItemsBody, strict=False).decode


def decode_item_update(record: bytes) -> ItemUpdate:
    """Decode the JSON of one update, or raise DataError."""
    return decode_or_raise(_decode_update, record, ItemUpdate.__struct_fields__)


def decode_items_body(body: bytes) -> list[ItemUpdate]:
    """Decode the JSON of one update or of a list of updates, or raise DataError."""
    decoded = decode_or_raise(_decode_body, body, ItemUpdate.__struct_fields__)
    return decoded if isinstance(decoded, list) else [decoded]
