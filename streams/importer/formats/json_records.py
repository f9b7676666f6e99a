"""Read JSON Lines or a single JSON document, whose records are either flat rows or complete order events."""

import re
from collections.abc import Iterator
from itertools import batched, chain, islice
from typing import Any

import msgspec

from streams.common.errors import DataError
from streams.importer.formats.input_file import InputFile
from streams.importer.formats.table import (
    HEADER_SEARCH_ROW_COUNT,
    OPTIONS_COLUMN,
    TEXT_BATCH_ROW_COUNT,
    RowBatches,
    Table,
    build_text_batch,
)

_DECODER = msgspec.json.Decoder(dict[str, Any], float_hook=lambda text: re.sub(r"\.0+$", "", text))  # keeps all digits


def is_json_file(file: InputFile) -> bool:
    """Return whether the extension or the first characters of the text file `file` indicate JSON."""
    with file.open_lines() as (lines, _):
        prefix = "".join(line.strip()[:64] for line in islice(lines, HEADER_SEARCH_ROW_COUNT))
    has_extension = file.path.name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))
    return has_extension or bool(re.match(r"\{|\[\s*[{\]]", prefix))


def has_order_events(file: InputFile) -> bool:
    """Return whether the records of the JSON file `file` are complete events, not flat rows."""
    records = next(read_record_batches(file, HEADER_SEARCH_ROW_COUNT), ((), 1.0))[0]
    return any(_is_event(_decode_object(record) or {}) for _, record in records)


def read_record_batches(file: InputFile, batch_size: int) -> Iterator[tuple[tuple[tuple[int, bytes], ...], float]]:
    """Yield batches of (number, record), each with the fraction of `file` read so far.

    The number is the line number in JSON Lines, and the position from 1 in a document's array.
    """
    with file.open_lines() as (lines, get_fraction_read):
        records = ((number, text.encode()) for number, line in enumerate(lines, 1) if (text := line.strip()))
        first_records = list(islice(records, 2))
        if len(first_records) == 1 or (first_records and _is_document_start(first_records[0][1])):
            elements = _read_document_elements(file)
            yield from ((batch, batch[-1][0] / len(elements)) for batch in batched(enumerate(elements, 1), batch_size))
        else:
            yield from ((batch, get_fraction_read()) for batch in batched(chain(first_records, records), batch_size))


def open_json_table(file: InputFile) -> Table:
    """Open a file of flat rows. Its columns are the keys of all its objects."""
    records = (record for batch, _ in read_record_batches(file, TEXT_BATCH_ROW_COUNT) for _, record in batch)
    keys = dict.fromkeys(chain.from_iterable(_decode_object(record) or () for record in records))
    if not keys:
        raise DataError(f"{file} holds no JSON object")

    def read_batches(columns: list[str]) -> RowBatches:
        for batch, fraction in read_record_batches(file, TEXT_BATCH_ROW_COUNT):
            yield build_text_batch(columns, [_build_row(number, record, columns) for number, record in batch]), fraction

    return Table(str(file), list(keys), read_batches)


def _is_event(fields: dict[str, Any]) -> bool:
    has_lines = any(isinstance(fields.get(key), list) for key in ("lines", "line_items", "refund_line_items", "batch"))
    is_segment_call = bool(fields.keys() & {"type", "event"} and fields.keys() & {"properties", "traits"})
    return has_lines or is_segment_call or fields.keys() in ({"order"}, {"refund"})


def _is_document_start(line: bytes) -> bool:
    return line.startswith(b"[") or line.endswith((b"[", b"{", b","))


def _read_document_elements(file: InputFile) -> list[bytes]:
    """Return the elements of an array, or of the array in {"orders": [...]} or {"data": [...]}, or else the root."""
    with file.open_lines() as (lines, _):
        document = "".join(lines).encode()
    try:
        root = msgspec.json.decode(document, type=list[msgspec.Raw] | dict[str, msgspec.Raw])
        if isinstance(root, dict):
            array = root.get("orders", root.get("data"))
            root = [msgspec.Raw(document)] if array is None else msgspec.json.decode(array, type=list[msgspec.Raw])
    except (msgspec.MsgspecError, RecursionError) as error:
        raise DataError(f"{file} is neither JSON Lines nor one JSON document: {error}") from None
    return [bytes(element) for element in root]


def _decode_object(record: bytes) -> dict[str, Any] | None:
    try:
        return _DECODER.decode(record)
    except (msgspec.MsgspecError, RecursionError):
        return None


def _build_row(number: int, record: bytes, columns: list[str]) -> tuple[Any, ...]:
    """Return (row number, row error, is ragged, *cells of `columns`) for `record`."""
    if (fields := _decode_object(record)) is None:
        return number, "the row is not a JSON object", False, *[None] * len(columns)
    if isinstance(fields.get(OPTIONS_COLUMN), dict):
        fields[OPTIONS_COLUMN] = msgspec.json.encode(fields[OPTIONS_COLUMN]).decode()
    nested_key = next((column for column in columns if isinstance(fields.get(column), dict)), None)
    error = nested_key and f"the row's {nested_key} is an object, not text or a number"
    return number, error, False, *(_format_cell(fields.get(column)) for column in columns)


def _format_cell(value: Any) -> str | None:
    """Return `value` as text. An object becomes None, because it may contain personal data such as an address."""
    if isinstance(value, list):
        return msgspec.json.encode([str(entry) for entry in value if isinstance(entry, str | int)]).decode()
    return None if value is None or isinstance(value, dict) else str(value)
