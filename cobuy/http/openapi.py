"""Serves Litestar's OpenAPI document, completed from the route handlers' options.

Handlers that decode or encode JSON themselves declare its type with the options `request_type` and `response_type`.
"""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any, override

import msgspec
from litestar import Litestar, Request, get
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.routes import HTTPRoute

from cobuy.http.auth import Access
from cobuy.schemas import Problem

type JsonObject = dict[str, Any]


@get("/openapi.json", access=Access.PUBLIC, include_in_schema=False)
async def get_openapi_document(request: Request[Any, Any, Any]) -> dict[str, Any]:
    return _build_document(request.app)


def create_openapi_config() -> OpenAPIConfig:
    return OpenAPIConfig("cobuy", version("cobuy"), use_handler_docstrings=True, render_plugins=[_DocumentRenderer()])


class _DocumentRenderer(JsonRenderPlugin):
    """Litestar always serves /schema/openapi.json. This makes it the same document as /openapi.json."""

    @override
    def render(self, request: Request[Any, Any, Any], openapi_schema: JsonObject) -> bytes:
        return super().render(request, _build_document(request.app))


def _build_document(app: Litestar) -> JsonObject:
    document: JsonObject = app.openapi_schema.to_schema()
    components = document["components"]
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}

    def register_content(body_type: Any) -> JsonObject:
        """Add the schemas of `body_type` to the components, and return a `content` object that refers to them."""
        (schema,), definitions = msgspec.json.schema_components([body_type], ref_template="#/components/schemas/{name}")
        components["schemas"] |= definitions
        return {"application/json": {"schema": schema}}

    for operation, options in _iter_operations(app, document["paths"]):
        responses = operation["responses"]
        if "request_type" in options:
            operation["requestBody"] = {"required": True, "content": register_content(options["request_type"])}
        if "response_type" in options:
            responses["200"] = {"description": "The answer", "content": register_content(options["response_type"])}
        if options.get("access") is not Access.PUBLIC:
            operation["security"] = [{"token": []}, {}]
        responses.pop("400", None)
        responses["4XX"] = {"description": "Refused, and why", "content": register_content(Problem)}
        responses["503"] = {"description": "Not now; trying again is safe"}
    return document


def _iter_operations(app: Litestar, paths: JsonObject) -> Iterator[tuple[JsonObject, dict[str, Any]]]:
    """Yield each operation in `paths` with the options of its handler."""
    for route in app.routes:
        if isinstance(route, HTTPRoute):
            for method, operation in paths.get(route.path_format, {}).items():
                yield operation, route.route_handler_map[method.upper()][0].opt
