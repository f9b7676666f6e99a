"""Maps every exception to a status code and a `Problem` body."""

import logging
from typing import Any

from litestar import Request, Response
from litestar.exceptions import HTTPException
from litestar.exceptions.http_exceptions import RequestEntityTooLarge

from cobuy.schemas import Problem
from streams.common.errors import CobuyError, DataError

log = logging.getLogger(__name__)


def create_error_response(request: Request[Any, Any, Any], error: Exception) -> Response[Problem]:
    if isinstance(error, CobuyError):
        return Response(Problem(str(error)), status_code=400 if isinstance(error, DataError) else 503)
    if not isinstance(error, HTTPException):
        log.error("%s %s failed", request.method, request.scope["path"], exc_info=error)
        return Response(Problem("cobuy has a fault; its log has the details"), status_code=500)
    detail = error.detail
    if isinstance(error, RequestEntityTooLarge):
        detail = f"the body is over the limit of {request.route_handler.resolve_request_max_body_size()} bytes"
    elif isinstance(error.extra, list):  # Litestar's validation errors, one for each invalid parameter
        detail = "; ".join(f"{entry.get('key')}: {entry['message'].replace('`', '')}" for entry in error.extra)
    return Response(Problem(detail), status_code=error.status_code, headers=error.headers)
