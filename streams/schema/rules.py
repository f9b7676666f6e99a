"""Merchandising rules, which block, boost or pin offers. They are unrelated to the `[rules]` settings of aggregation.

The class names and docstrings are published in the OpenAPI document.
"""

import re
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, ValidationError, json, structs

from streams.common import limits
from streams.common.errors import DataError
from streams.schema.events import Id, Price
from streams.schema.validation import DECODE_ERRORS, describe_decode_error

MAX_RULE_COUNT = 1_000
MAX_RULE_LABELS = 1_000  # in each list of a rule
MAX_RULE_BYTES = 256 << 10  # of JSON; a rule is one Kafka record
MIN_FACTOR, MAX_FACTOR = 0.001, 1_000

_RULE_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")

RuleLabels = Annotated[tuple[Id, ...], Meta(min_length=1, max_length=MAX_RULE_LABELS)]
RuleTime = Annotated[datetime, Meta(tz=True, description="With a UTC offset, such as 2027-03-01T00:00:00Z")]


class ItemMatch(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The items that satisfy every given field. A list is satisfied by any one of its entries, in any letter case."""

    items: RuleLabels | None = None
    products: RuleLabels | None = None
    categories: RuleLabels | None = None
    tags: RuleLabels | None = None
    brands: RuleLabels | None = None
    merchants: RuleLabels | None = None
    min_price: Price | None = None
    max_price: Price | None = None

    def __post_init__(self) -> None:
        if all(value is None for value in structs.astuple(self)):
            raise ValueError(f"is empty; give at least one of {', '.join(self.__struct_fields__)}")
        if self.max_price is not None and (self.min_price or 0) > self.max_price:
            raise ValueError("min_price is greater than max_price")


class MerchandisingRule(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Blocks, boosts or pins the items of `match`, for the requests that meet all its other conditions."""

    action: Literal["block", "boost", "pin"]
    match: ItemMatch
    factor: Annotated[float, Meta(description="For boost: multiplies the score; under 1 it buries")] | None = None
    cart: Annotated[ItemMatch, Meta(description="Applies only if the cart has such an item")] | None = None
    regions: Annotated[RuleLabels, Meta(description="Applies only if the request names one of these")] | None = None
    starts_at: RuleTime | None = None
    ends_at: RuleTime | None = None

    def __post_init__(self) -> None:
        if self.action != "boost" and self.factor is not None:
            raise ValueError(f"factor: valid only for the action boost, not for {self.action}")
        if self.action == "boost" and not MIN_FACTOR <= (self.factor or 0) <= MAX_FACTOR:
            raise ValueError(f"factor: a boost needs one from {MIN_FACTOR} to {MAX_FACTOR}; to remove items, use block")
        for name, time in (("starts_at", self.starts_at), ("ends_at", self.ends_at)):
            if time and not limits.FIRST_YEAR <= time.year <= limits.LAST_YEAR:
                raise ValueError(f"{name}: outside the limit of years {limits.FIRST_YEAR} to {limits.LAST_YEAR}")
        if self.starts_at and self.ends_at and self.ends_at <= self.starts_at:
            raise ValueError("ends_at: must be later than starts_at")


_decode_rule = json.Decoder(MerchandisingRule).decode


def decode_merchandising_rule(body: bytes) -> MerchandisingRule:
    """Decode the JSON of one rule, or raise DataError."""
    if len(body) > MAX_RULE_BYTES:
        raise DataError(f"the rule is over the limit of {MAX_RULE_BYTES} bytes")
    try:
        return _decode_rule(body)
    except DECODE_ERRORS as error:
        raise DataError(_describe_rule_error(error)) from None


def validate_rule_id(rule_id: str) -> None:
    if not _RULE_ID.fullmatch(rule_id):
        raise DataError("a rule id has 1 to 100 letters, digits, '.', '_' or '-', and starts with a letter or a digit")


def _describe_rule_error(error: Exception) -> str:
    """Like `describe_decode_error`, but list the valid actions, and the valid fields of a nested `ItemMatch`."""
    message, _, path = str(error).rpartition(" - at `$.")
    if path == "action`":
        return "action: must be block, boost or pin"
    if path in ("match`", "cart`"):
        return f"{path[:-1]}: {describe_decode_error(ValidationError(message), ItemMatch.__struct_fields__)}"
    return describe_decode_error(error, MerchandisingRule.__struct_fields__)
