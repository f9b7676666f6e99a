"""The route that lists the items which are not merchandise."""

import msgspec
from litestar import get
from litestar.handlers import HTTPRouteHandler

from cobuy.operations.merchandise import read_non_merchandise
from cobuy.service.service import Service


class NonMerchandiseItem(msgspec.Struct):
    item_id: str
    title: str | None
    reason: str
    never_offer: bool  # false if the shop has overruled `reason`


def create_merchandise_handler(service: Service) -> HTTPRouteHandler:
    @get("/v1/non-merchandise", operation_id="V1NonMerchandise", summary="NonMerchandise")
    async def list_non_merchandise() -> list[NonMerchandiseItem]:
        """List shipping, fees, gift cards and the like. An item update with `never_offer` overrules an entry."""
        items = await service.queries.get_or_compute(read_non_merchandise)
        return [NonMerchandiseItem(**row) for row in items.iter_rows(named=True)]

    return list_non_merchandise
