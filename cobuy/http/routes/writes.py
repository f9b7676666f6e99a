"""Routes that write orders and catalog updates. Status 200 means that the accepted records are durable."""

from typing import Any

from litestar import Request, Response, post
from litestar.exceptions import NotAuthorizedException, NotFoundException
from litestar.handlers import HTTPRouteHandler

from cobuy.http.auth import Access
from cobuy.service.service import Service
from cobuy.service.write_handler import OrdersBody, Receipt
from streams.adapters.shopify import verify_webhook_signature
from streams.schema.items import ItemsBody


def create_write_handlers(service: Service) -> list[HTTPRouteHandler]:
    @post("/v1/orders", status_code=200, access=Access.WRITE, request_type=OrdersBody)
    async def post_orders(request: Request[Any, Any, Any]) -> Response[Receipt]:
        """Write orders, new versions, cancellations and refunds. An invalid record does not affect the others."""
        receipt = await service.writes.write_orders(await request.body(), "POST /v1/orders")
        return Response(receipt, status_code=400 if receipt.detail else 200)

    @post("/v1/items", status_code=200, access=Access.WRITE, request_type=ItemsBody)
    async def post_items(request: Request[Any, Any, Any]) -> Receipt:
        """Write partial catalog updates. If one is invalid, none is applied."""
        return await service.writes.write_items(await request.body())

    @post(
        "/v1/webhooks/shopify",
        operation_id="V1WebhooksShopifyShopifyWebhook",
        summary="ShopifyWebhook",
        status_code=200,
        access=Access.PUBLIC,
        request_type=dict[str, Any],
    )
    async def post_shopify_webhook(request: Request[Any, Any, Any]) -> Receipt:
        """Write a Shopify order or refund webhook, authenticated by its HMAC.

        An invalid record also gets status 200, because Shopify resends after any other status.
        """
        if (secret := service.settings.shopify_secret) is None:
            raise NotFoundException("set shopify_secret to take Shopify's webhooks")
        body, signature = await request.body(), request.headers.get("x-shopify-hmac-sha256", "")
        if not verify_webhook_signature(body, signature, secret.get_secret_value()):
            raise NotAuthorizedException("X-Shopify-Hmac-Sha256 does not sign this body")
        return await service.writes.write_orders(body, "Shopify webhook")

    return [post_orders, post_items, post_shopify_webhook]
