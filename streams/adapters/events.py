"""Detect which external system produced a JSON record, and convert the record to cobuy events."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from streams.adapters.segment import convert_segment_document
from streams.adapters.shopify import convert_shopify_document
from streams.common.errors import DataError
from streams.schema.events import OrderEvent
from streams.schema.validation import DECODE_ERRORS

_DECODER = msgspec.json.Decoder(dict[str, Any])
_CONVERTERS: dict[str, Callable[[dict[str, Any]], Sequence[OrderEvent | DataError] | None]] = {
    "Shopify": convert_shopify_document,
    "Segment": convert_segment_document,
}


def convert_external_event(record: bytes) -> list[bytes | DataError] | None:
    """Convert `record` to JSON-encoded `OrderEvent`s.

    Return an empty list for a record to ignore, such as a page view, and None if no adapter recognizes the format.
    Raise `DataError` if the record is invalid. An invalid call in a Segment batch is a `DataError` in the list instead.
    """
    try:
        document = _DECODER.decode(record)
    except DECODE_ERRORS:
        return None
    for system_name, convert_document in _CONVERTERS.items():
        try:
            events = convert_document(document)
        except (msgspec.ValidationError, DataError) as error:
            raise _describe_error(system_name, error) from None
        if events is not None:
            return [
                _describe_error(system_name, event) if isinstance(event, DataError) else msgspec.json.encode(event)
                for event in events
            ]
    return None


def _describe_error(system_name: str, error: Exception) -> DataError:
    """The message of `error` names fields and types, never personal values."""
    return DataError(f"{system_name}: {error}".replace("`", ""))
