"""Read a file as bytes or text, decompressing it if it is gzipped."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, cast

from streams.common.errors import ConfigError, DataError

BYTE_ORDER_MARK = "\ufeff"
_GZIP_MAGIC = b"\x1f\x8b"


@dataclass(frozen=True)
class InputFile:
    path: Path
    encoding: str | None = None  # None is UTF-8

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")  # unlike codecs.lookup, this also rejects non-text codecs such as hex
        except LookupError:
            raise ConfigError(f'--encoding "{self.encoding}" is not one like cp1252, latin-1 or utf-16') from None

    def __str__(self) -> str:
        return str(self.path)

    @contextmanager
    def open_binary(self) -> Iterator[IO[bytes]]:
        """Open the decompressed content. An I/O error, also one inside the `with` block, becomes a `DataError`."""
        if self.path.is_dir():
            raise DataError(f"{self} is a directory; name the files in it, as in {self.path / '*'}")
        try:
            with self.path.open("rb") as file:
                if not file.seekable():
                    raise DataError(f"{self} is a stream; save it to a file and import that")
                yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(_GZIP_MAGIC) else file
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(f"cannot read {self}: {getattr(error, 'strerror', None) or error}") from None

    @contextmanager
    def open_lines(self) -> Iterator[tuple[Iterator[str], Callable[[], float]]]:
        """Yield the lines of text, without a byte-order mark, and a function that returns the fraction read so far."""
        try:
            with self.open_binary() as file:
                text = io.TextIOWrapper(file, self.encoding or "utf-8", newline="")
                lines = chain([text.readline().removeprefix(BYTE_ORDER_MARK)], text)
                file_size = max(self.path.stat().st_size, 1)
                yield lines, lambda: os.lseek(file.fileno(), 0, os.SEEK_CUR) / file_size
        except UnicodeError:
            raise DataError(
                f"{self} is not {self.encoding or 'UTF-8'} text; name its encoding, as in --encoding cp1252 (Windows) "
                "or --encoding utf-16 (Excel's Unicode text), or extract it if it is an archive"
            ) from None

    def get_seekable_source(self) -> Path | bytes:
        """Return the path, or the decompressed content of a gzipped file, for readers that need random access."""
        with self.open_binary() as file:
            return file.read() if isinstance(file, gzip.GzipFile) else self.path
