"""Authorizes requests.

With tokens configured, a request needs the bearer token for its route's access level. Without tokens, the service
listens only on loopback, and rejects the requests that a local browser sends on behalf of other sites.
"""

from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache, partial
from hmac import compare_digest

from litestar.exceptions import NotAuthorizedException, PermissionDeniedException

from cobuy.config.access import is_loopback
from cobuy.config.settings import Settings

type Headers = dict[bytes, bytes]


class Access(Enum):
    """The `access` option of a route handler. A handler without that option has `READ`."""

    PUBLIC = auto()
    READ = auto()
    WRITE = auto()


def create_authorizer(settings: Settings) -> Callable[[Headers, Access], None]:
    """Return a function that raises 401 or 403 unless a request's headers grant access to a non-public route."""
    tokens = [token.get_secret_value().encode() for token in (settings.read_token, settings.write_token) if token]
    return partial(_check_token, tokens) if tokens else _check_local_origin


def _check_token(tokens: list[bytes], headers: Headers, access: Access) -> None:
    read_token, write_token = tokens
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    is_read_token, is_write_token = compare_digest(token, read_token), compare_digest(token, write_token)
    if scheme.lower() != b"bearer" or not (is_read_token or is_write_token):
        detail = "send a valid token as `Authorization: Bearer TOKEN`"
        raise NotAuthorizedException(detail, headers={"WWW-Authenticate": "Bearer"})
    if access is Access.WRITE and not is_write_token:
        raise PermissionDeniedException("this needs the write token")


def _check_local_origin(headers: Headers, access: Access) -> None:
    """Reject DNS rebinding by the Host header, and cross-site requests by the Origin header."""
    host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
    if not _is_loopback_host(host):
        raise PermissionDeniedException("without tokens, cobuy answers only as localhost or 127.0.0.1")
    if origin is not None and origin != b"http://" + host:
        raise PermissionDeniedException("without tokens, cobuy does not answer pages from elsewhere")


@lru_cache(maxsize=16)
def _is_loopback_host(host_header: bytes) -> bool:
    host = host_header.decode("latin-1")
    return is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0])
