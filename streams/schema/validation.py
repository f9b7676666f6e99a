"""Validation that all records share, with error messages for the sender of a record."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from zoneinfo import ZoneInfo

import msgspec

from streams.common import limits
from streams.common.errors import DataError

DECODE_ERRORS = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError)  # what decoding arbitrary bytes can raise
MAX_QUOTED_NAME_LENGTH = 40

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_UNKNOWN_FIELD_ERROR = re.compile(r"Object contains unknown field `(.*?)`(?: - at `\$(\[\d+\])`)?", re.DOTALL)


def decode_or_raise[Decoded](
    decode: Callable[[bytes], Decoded], record: bytes, field_names: Sequence[str] = ()
) -> Decoded:
    """Return `decode(record)`, or raise a DataError that describes why `record` is invalid.

    For a struct that forbids unknown fields, pass its `field_names`.
    """
    try:
        return decode(record)
    except DECODE_ERRORS as error:
        raise DataError(describe_decode_error(error, field_names)) from None


def describe_decode_error(error: Exception, field_names: Sequence[str] = ()) -> str:
    """Reword one of DECODE_ERRORS: the field's path comes first, and an exceeded maximum is called a limit."""
    if not isinstance(error, msgspec.ValidationError):
        return f"not valid JSON in UTF-8 ({error})"
    if match := _UNKNOWN_FIELD_ERROR.fullmatch(str(error)):
        message, path = _describe_unknown_field(match[1], field_names), match[2]
    else:
        message, _, path = str(error).partition(" - at `$")
        message = re.sub(r"Expected `\w+` (of length )?<= (\d+)(\.0)?", r"over the \1limit of \2", message)
        message = message.replace("of length limit", "length limit").replace("`", "")
    return f"{path.strip('.`')}: {message}" if path else message


def parse_time(field_name: str, text: str, zone: ZoneInfo, max_time: int) -> int:
    """Convert ISO 8601 `text` to microseconds since 1970. `zone` applies if it has no UTC offset."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise DataError(f"{field_name}: not an ISO 8601 time such as 2026-03-01T10:00:00Z") from None
    if not limits.FIRST_YEAR <= time.year <= limits.LAST_YEAR:
        raise DataError(f"{field_name}: outside the limit of years {limits.FIRST_YEAR} to {limits.LAST_YEAR}")
    microseconds = ((time if time.tzinfo else time.replace(tzinfo=zone)) - _EPOCH) // _MICROSECOND
    if microseconds > max_time:
        raise DataError(f"{field_name}: more than a day in the future")
    return microseconds


def _describe_unknown_field(name: str, field_names: Sequence[str]) -> str:
    """`name` is arbitrary input, so it is truncated and its control characters are escaped."""
    if len(name) > MAX_QUOTED_NAME_LENGTH:
        name = f"{name[:MAX_QUOTED_NAME_LENGTH]}..."
    message = f"unknown field {msgspec.json.encode(name).decode()}"
    if matches := get_close_matches(name.lower(), field_names, 1):
        return f'{message}; did you mean "{matches[0]}"?'
    return f"{message}; the valid fields are {', '.join(field_names)}" if field_names else message
