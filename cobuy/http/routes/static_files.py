"""The web page. It is public, as it contains no data."""

from pathlib import Path

from litestar import get
from litestar.exceptions import InternalServerException, NotFoundException
from litestar.file_system import BaseLocalFileSystem
from litestar.params import FromPath
from litestar.response.file import ASGIFileResponse
from litestar.static_files import StaticFiles

from cobuy.http.auth import Access

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_static_files = StaticFiles(False, [Path(__file__).parents[2] / "web"], BaseLocalFileSystem(), headers=_HEADERS)


@get(["/", "/static/{file_path:path}"], access=Access.PUBLIC, include_in_schema=False)
async def get_static_file(file_path: FromPath[str] = "index.html") -> ASGIFileResponse:
    try:
        return await _static_files.handle(file_path, is_head_response=False)
    except NotFoundException, InternalServerException:
        # Litestar's 404 names a path on the server, and it raises 500 for a path that the file system rejects.
        raise NotFoundException from None
