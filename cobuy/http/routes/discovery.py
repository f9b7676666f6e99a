"""Routes for similar items and for sets to sell."""

import asyncio
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec
from litestar import Request, get
from litestar.handlers import HTTPRouteHandler
from litestar.params import FromPath, QueryParameter

from cobuy.http.auth import Access, create_authorizer
from cobuy.http.routes.forecasts import PageLimit
from cobuy.http.routes.lookups import LimitParameter, require_serve_role
from cobuy.operations.sets import read_product_sets, select_sets, validate_margin
from cobuy.service.service import Service
from index.schema import DEFAULT_LIMIT
from index.similar import SimilarReply
from streams.common import limits

SetSize = Annotated[int | None, QueryParameter(ge=2, le=3, description="2 for pairs only, 3 for triples only")]
CrossCategory = Annotated[bool, QueryParameter(description="Only sets with no two products of one category")]
Margin = Annotated[float | None, QueryParameter(description="For `max_discount`; 0.3 is 30%. Needs the write token")]


class ProductSet(msgspec.Struct):
    """Two or three products that are bought together far more often than by chance. The lists are parallel."""

    item_ids: Annotated[list[str], msgspec.Meta(description="Each product's best-selling variant in stock")]
    product_ids: list[str | None]
    titles: list[str]
    categories: list[str | None]
    orders: int
    lift: float
    lift_lower_bound: float
    price: float | None
    max_discount: Annotated[float | None, msgspec.Meta(description="The fraction off `price` that keeps `margin`")]


def create_discovery_handlers(service: Service) -> list[HTTPRouteHandler]:
    authorize_request = create_authorizer(service.settings)

    @get("/v1/items/{item_id:str}/similar", operation_id="V1ItemsItemIdSimilar", summary="SimilarItems")
    async def list_similar_items(
        item_id: FromPath[str],
        limit: LimitParameter = DEFAULT_LIMIT,
        region: Annotated[str | None, QueryParameter(max_length=limits.MAX_ID_LENGTH)] = None,
    ) -> SimilarReply:
        """List in-stock substitutes for one item, most similar first."""
        finder = require_serve_role(service).recommender.similar_items
        if not finder.has_index:
            await asyncio.to_thread(finder.load_index)
        return finder.find_similar_items(unquote(item_id), limit, region or None)

    @get("/v1/sets", operation_id="V1Sets", summary="Sets")
    async def list_sets(
        request: Request[Any, Any, Any],
        limit: PageLimit = 100,
        size: SetSize = None,
        cross_category: CrossCategory = False,
        margin: Margin = None,
    ) -> list[ProductSet]:
        """List the pairs and triples of products that are worth selling together, best first."""
        if margin is not None:  # a discount reveals the cost
            authorize_request(dict(request.scope["headers"]), Access.WRITE)
        validate_margin(margin)
        sets = select_sets(await service.queries.get_or_compute(read_product_sets), size, cross_category, margin)
        return [ProductSet(**row) for row in sets.head(limit).iter_rows(named=True)]

    return [list_similar_items, list_sets]
