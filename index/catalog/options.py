"""A variant's option values, such as `M` and `Navy`, as integer codes that can be compared across products."""

import re
from functools import lru_cache
from zlib import crc32

import msgspec

MAX_OPTIONS = 4  # for one variant; sizes are kept first

_SIZE_VALUE = re.compile(r"\d?x*[sl]|m|(?:x+|extra)?[ -]?(?:small|large)|medium|[a-z]{0,2} ?\d+(?:[.,]\d)?[a-z]?")


@lru_cache(maxsize=4_096)
def encode_options(options: str | None, variant_title: str | None) -> tuple[int, ...]:
    """Return MAX_OPTIONS codes: negative for a size, positive for another value, and 0 as padding.

    The values come from `options`, a JSON object, or else from a `variant_title` such as `M / Navy`. Letter case
    and option names are ignored, except that an option with `size` in its name is always a size.
    """
    pairs = list(msgspec.json.decode(options or "{}", type=dict[str, str]).items())
    codes = set()
    for name, text in pairs or [("", part) for part in (variant_title or "").split(" / ")]:
        if value := text.strip().casefold():
            is_size = "size" in name.casefold() or _SIZE_VALUE.fullmatch(value)
            codes.add((crc32(value.encode()) >> 1 | 1) * (-1 if is_size else 1))
    return (*sorted(codes), *[0] * MAX_OPTIONS)[:MAX_OPTIONS]
