"""A route handler that skips Litestar's request and response objects, which cost several times an item lookup."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from litestar import HttpMethod
from litestar.exceptions import MethodNotAllowedException
from litestar.exceptions.http_exceptions import RequestEntityTooLarge
from litestar.handlers import HTTPRouteHandler
from litestar.types import Receive, Scope, Send

from streams.common.errors import DataError
from streams.schema.validation import describe_decode_error


class DirectRouteHandler(HTTPRouteHandler):
    """Is routed, authorized and documented like any other handler, but is called through `handle_request`.

    It decorates a synchronous function that returns encoded JSON. For POST, it takes the raw `body` and the `scope`.
    For GET, it takes the path parameters in order, as strings, then query parameters of types that msgspec validates.
    """

    fn: Callable[..., bytes]  # type: ignore[assignment]

    async def handle_request(self, scope: Scope, receive: Receive, send: Send, path_values: list[str]) -> None:
        if scope["method"] == "POST":  # type: ignore[typeddict-item]
            body = self.fn(await self._read_body(receive), scope)
        else:
            body = self.fn(*path_values, **self._parse_query(scope["query_string"]))
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body, "more_body": False})

    async def _read_body(self, receive: Receive) -> bytes:
        body, max_size = bytearray(), self.resolve_request_max_body_size()
        while True:
            message: Any = await receive()
            body += message.get("body", b"")
            if max_size and len(body) > max_size:
                raise RequestEntityTooLarge
            if not message.get("more_body"):
                return bytes(body)

    @cached_property
    def _parse_query(self) -> Callable[[bytes], dict[str, Any]]:
        """A cached parser of query strings. The query parameters are the function's parameters with a default."""
        parameters = self.parsed_fn_signature.parameters.values()
        fields = [
            (parameter.name, parameter.raw, parameter.default) for parameter in parameters if parameter.has_default
        ]
        query_type = msgspec.defstruct("Query", fields)

        @lru_cache(maxsize=16)
        def parse_query(query_string: bytes) -> dict[str, Any]:
            values = dict(parse_qsl(query_string.decode("latin-1"), keep_blank_values=True))
            try:
                return msgspec.structs.asdict(msgspec.convert(values, query_type, strict=False))
            except msgspec.ValidationError as error:
                raise DataError(describe_decode_error(error)) from None

        return parse_query


def create_fallback_handler(handler: HTTPRouteHandler) -> HTTPRouteHandler:
    """Return a handler that rejects the methods that `handler` lacks. Register it first, or Litestar adds OPTIONS."""
    (method,) = handler.http_methods

    async def reject_method() -> None:
        raise MethodNotAllowedException(headers={"Allow": method})

    other_methods = [other for other in HttpMethod if other != method]
    return HTTPRouteHandler(list(handler.paths), http_method=other_methods, include_in_schema=False)(reject_method)
