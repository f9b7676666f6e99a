"""Request and reply bodies for HTTP and Kafka. Money is in major units.

The struct names, docstrings and descriptions are published in the OpenAPI document and the JSON Schemas.
"""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, json

from streams.common import limits
from streams.schema.events import Id, Label
from streams.schema.validation import decode_or_raise

DEFAULT_LIMIT = 10

Method = Literal["ranker", "graph", "best sellers"]
Source = Literal[
    "similar orders", "segments", "top-item model", "best sellers", "graph neighbors", "embeddings", "boost", "pin"
]
Limit = Annotated[int, Meta(ge=1, le=limits.MAX_LIMIT)]
Money = Annotated[float, Meta(ge=0, le=limits.MAX_PRICE)]
Labels = Annotated[list[Label], Meta(max_length=limits.MAX_RELATED_ITEMS)]


class CartEntry(Struct, forbid_unknown_fields=True, gc=False):
    """An item of a cart, with its quantity. The quantity is 1 when absent."""

    item_id: Id
    quantity: Annotated[float, Meta(gt=0, le=limits.MAX_QUANTITY)] | None = None


class CartRequest(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """What goes with these items? `null` means absent, and so does an empty filter."""

    items: Annotated[
        list[Id | CartEntry], Meta(max_length=limits.MAX_CART_ITEMS, description="The cart; empty for best sellers")
    ]
    limit: Limit | None = DEFAULT_LIMIT
    subtotal: Annotated[Money, Meta(description="Absent, the sum of the cart's prices times quantities")] | None = None
    threshold: Annotated[Money, Meta(description="Every offer lifts the subtotal to at least this")] | None = None
    categories: Annotated[Labels, Meta(description="Only items in one of these categories")] | None = None
    tags: Annotated[Labels, Meta(description="Only items with one of these tags")] | None = None
    merchants: Annotated[Labels, Meta(description="Only items of one of these merchants")] | None = None
    min_price: Money | None = None
    max_price: Money | None = None
    exclude: Annotated[list[Id], Meta(max_length=limits.MAX_RELATED_ITEMS)] | None = None
    new_categories_only: Annotated[bool, Meta(description="Nothing from the cart's own categories")] | None = None
    exclude_categories: Annotated[Labels, Meta(description="Nothing from these categories")] | None = None
    region: Annotated[Label, Meta(description="The shopper's region, as in orders and item updates")] | None = None
    community: Annotated[Label, Meta(description="The shopper's community, as in orders")] | None = None
    explain: Annotated[bool, Meta(description="Add `explanation`. HTTP only, with the write token")] | None = None

    @property
    def item_ids(self) -> list[str]:
        """The id of each entry of `items`, including repeats."""
        return [str(entry.item_id if type(entry) is CartEntry else entry) for entry in self.items]

    @property
    def context(self) -> tuple[str | None, str | None]:
        """`region` and `community` as orders store them: as text, or None if absent or empty."""
        region, community = self.region, self.community
        return None if region is None else str(region) or None, None if community is None else str(community) or None


_decode_cart_request = json.Decoder(CartRequest, strict=False).decode


def decode_cart_request(body: bytes) -> CartRequest:
    """Decode the JSON of a cart request, or raise DataError."""
    return decode_or_raise(_decode_cart_request, body, CartRequest.__struct_fields__)


class Offer(Struct, gc=False):
    item_id: str
    score: Annotated[float, Meta(description="From 0 to 1; compare scores within one reply only")]
    reason: str
    price: float | None
    title: str | None
    category: str | None
    product_id: str | None = None
    url: str | None = None
    image_url: str | None = None
    currency: str | None = None


class OfferSet(Struct):
    """Two or three items that close the gap together, and do not without any one of them."""

    items: list[Offer]
    price: float


class Explanation(Struct):
    """The rules and the candidate sources that acted on a reply."""

    rules: Annotated[list[str], Meta(description="The ids of the rules that acted")]
    sources: Annotated[dict[str, list[Source]], Meta(description="By offered item id, what proposed the item")]


class CartReply(Struct):
    items: list[Offer]
    release: Annotated[str | None, Meta(description="null until the first training")]
    unknown_items: list[str]
    sets: list[OfferSet]
    gap: Annotated[float | None, Meta(description="What the cart lacks of the threshold; null without one")]
    method: Method
    explanation: Annotated[Explanation | UnsetType, Meta(description="Only if the request has `explain`")] = UNSET


class Listing(Struct):
    item_id: str
    title: str | None
    category: str | None
    price: float | None
    orders: int
    withdrawn: bool


class Edge(Struct):
    item_a: str
    item_b: str
    orders: int


class Neighbourhood(Struct):
    nodes: list[Listing]  # the cart's items, then its offers
    edges: list[Edge]  # each pair of nodes that shares an order
