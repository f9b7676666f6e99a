"""Routes that query the recommender: bundles for a checkout, and search and the graph for the web page."""

import asyncio
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec
from litestar import Request, get, post
from litestar.exceptions import NotFoundException
from litestar.handlers import HTTPRouteHandler
from litestar.params import FromPath, QueryParameter, RawBody
from litestar.types import Scope

from cobuy.http.auth import Access, create_authorizer
from cobuy.http.direct_handler import DirectRouteHandler, create_fallback_handler
from cobuy.service.service import Service
from cobuy.serving.lookup_service import LookupService
from index import browsing
from index.schema import DEFAULT_LIMIT, CartReply, CartRequest, Limit, Listing, Neighbourhood
from streams.common import limits
from streams.common.errors import DataError
from streams.schema.events import Name
from streams.schema.validation import decode_or_raise

MAX_CART_BYTES = 1 << 20
MAX_NODE_COUNT = 30  # of cart items, and again of offers, in a neighborhood
# msgspec validates `Limit` and `Name` in a direct handler; Litestar validates and documents the `QueryParameter`.
LimitParameter = Annotated[Limit, QueryParameter(ge=1, le=limits.MAX_LIMIT)]
RegionParameter = Annotated[Name, QueryParameter(max_length=limits.MAX_ID_LENGTH)]


class NeighbourhoodRequest(msgspec.Struct, forbid_unknown_fields=True):
    items: Annotated[list[str], msgspec.Meta(max_length=limits.MAX_CART_ITEMS)]
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_NODE_COUNT)] = DEFAULT_LIMIT


def require_serve_role(service: Service) -> LookupService:
    """Return `service.lookups`, or raise 404 if `service` does not have the serve role."""
    if service.lookups is None:
        raise NotFoundException("this service does not have the serve role")
    return service.lookups


def create_lookup_handlers(service: Service) -> list[HTTPRouteHandler]:
    authorize_request = create_authorizer(service.settings)

    @DirectRouteHandler(
        "/v1/bundles",
        http_method="POST",
        operation_id="V1BundlesCartBundles",
        status_code=200,
        sync_to_thread=False,
        request_max_body_size=MAX_CART_BYTES,
        request_type=CartRequest,
        response_type=CartReply,
    )
    def look_up_cart(body: RawBody, scope: Scope) -> bytes:
        """Recommend items for a cart."""
        return require_serve_role(service).look_up_cart(
            body, "http", authorize_explain=lambda: authorize_request(dict(scope["headers"]), Access.WRITE)
        )

    @DirectRouteHandler(
        "/v1/items/{item_id:str}/bundles",
        http_method="GET",
        operation_id="V1ItemsItemIdBundlesItemBundles",
        sync_to_thread=False,
        response_type=CartReply,
    )
    def look_up_item(
        item_id: FromPath[str], limit: LimitParameter = DEFAULT_LIMIT, region: RegionParameter = ""
    ) -> bytes:
        """Recommend items for one item."""
        if len(item_id := unquote(item_id)) > limits.MAX_ID_LENGTH:
            raise DataError(f"item_id: over the length limit of {limits.MAX_ID_LENGTH}")
        return require_serve_role(service).look_up_item(item_id, limit, region or None)

    @get("/v1/items")
    async def search_items(
        search: Annotated[str, QueryParameter(max_length=limits.MAX_ID_LENGTH)] = "",
        limit: LimitParameter = DEFAULT_LIMIT,
    ) -> list[Listing]:
        """List the items whose id or title contains every word of `search`, best sellers first."""
        return await asyncio.to_thread(browsing.search_items, require_serve_role(service).recommender, search, limit)

    @post(
        "/v1/neighbourhood",
        operation_id="V1NeighbourhoodNeighbourhood",
        summary="Neighbourhood",
        status_code=200,
        request_max_body_size=MAX_CART_BYTES,
        request_type=NeighbourhoodRequest,
    )
    async def get_neighborhood(request: Request[Any, Any, Any]) -> Neighbourhood:
        """Return a cart's items and offers, and the number of orders that each pair of them shares."""
        decode = msgspec.json.Decoder(NeighbourhoodRequest).decode
        query = decode_or_raise(decode, await request.body(), NeighbourhoodRequest.__struct_fields__)
        recommender = require_serve_role(service).recommender
        return browsing.build_neighborhood(recommender, query.items[-MAX_NODE_COUNT:], query.limit)

    fallback_handlers = [create_fallback_handler(look_up_cart), create_fallback_handler(look_up_item)]
    return [*fallback_handlers, look_up_cart, look_up_item, search_items, get_neighborhood]
