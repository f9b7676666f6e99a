"""The ASGI application. Each request is routed, then authorized, then passed to its handler."""

import time
from typing import Any

from litestar import Litestar, Request
from litestar._asgi.routing_trie.traversal import parse_node_handlers, traverse_route_map
from litestar.types import ASGIApp, Method, Receive, RouteHandlerType, Scope, Send
from litestar.utils import normalize_path

from cobuy.http.auth import Access, create_authorizer
from cobuy.http.direct_handler import DirectRouteHandler
from cobuy.http.errors import create_error_response
from cobuy.http.openapi import create_openapi_config, get_openapi_document
from cobuy.http.routes.discovery import create_discovery_handlers
from cobuy.http.routes.forecasts import create_forecast_handlers
from cobuy.http.routes.health import create_health_handlers
from cobuy.http.routes.lookups import create_lookup_handlers
from cobuy.http.routes.merchandise import create_merchandise_handler
from cobuy.http.routes.rules import create_rule_handlers
from cobuy.http.routes.static_files import get_static_file
from cobuy.http.routes.writes import create_write_handlers
from cobuy.service.service import Service
from streams.common.limits import MAX_BODY_BYTES


def create_app(service: Service) -> ASGIApp:
    litestar_app, authorize_request = _create_litestar_app(service), create_authorizer(service.settings)

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        if service.lookups:
            service.lookups.throttle.last_request_time = time.monotonic()
        path = scope["path"] = scope["raw_path"].decode("latin-1")  # still quoted, as an item id may contain a slash
        try:
            handler, path_values = _resolve_route(litestar_app, path, scope["method"])  # type: ignore[typeddict-item]
            scope["route_handler"] = handler
            if (access := handler.opt.get("access", Access.READ)) is not Access.PUBLIC:
                authorize_request(dict(scope["headers"]), access)
            if isinstance(handler, DirectRouteHandler):
                return await handler.handle_request(scope, receive, send, path_values)
        except Exception as error:
            request: Request[Any, Any, Any] = Request(scope)
            return await create_error_response(request, error).to_asgi_response(None, request)(scope, receive, send)
        return await litestar_app(scope, receive, send)

    return handle_request


def _resolve_route(app: Litestar, path: str, method: Method) -> tuple[RouteHandlerType, list[str]]:
    """Return the handler and the path parameter values from Litestar's routing trie, or raise 404 or 405.

    `ASGIRouter.handle_routing` does the same behind two LRU caches, whose misses slow an item lookup by about 15%.
    """
    if "//" in path or path.endswith("/"):
        path = normalize_path(path)
    root = app.asgi_router.root_route_map_node
    if path in root.children:  # a path without parameters is a single key
        return parse_node_handlers(root.children[path], method).handler, []
    node, path_values, _ = traverse_route_map(root, path)
    return parse_node_handlers(node, method).handler, path_values


def _create_litestar_app(service: Service) -> Litestar:
    """The result has no guards: only `create_app` may serve it."""
    return Litestar(
        [
            *create_lookup_handlers(service),
            *create_discovery_handlers(service),
            *create_write_handlers(service),
            *create_rule_handlers(service),
            *create_forecast_handlers(service),
            *create_health_handlers(service),
            create_merchandise_handler(service),
            get_static_file,
            get_openapi_document,
        ],
        exception_handlers={Exception: create_error_response},
        request_max_body_size=MAX_BODY_BYTES,
        openapi_config=create_openapi_config(),
        logging_config=None,
    )
