"""How each field of an order line is stored, derived from its annotation in `streams.schema.events.Line`."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from msgspec import defstruct

from streams.common.limits import MONEY_SCALE, QUANTITY_SCALE
from streams.schema.events import ATTRIBUTE_ANNOTATIONS, Id, Label, Line, Price, Quantity, Tags, Title

MIN_LINE_WIDTH = 7  # fields that every stored line has; later ones are stored only up to the last non-null one

type LineValues = tuple[Any, ...]  # the stored values of a line, in the sequence of LINE_FIELDS


class LineField(NamedTuple):
    name: str
    kind: Literal["id", "quantity", "money", "text", "label", "tags"]
    stored_type: Any
    conversion: str  # Python expression for the stored value; {0} is the wire value


_FIELD_TYPES: dict[Any, tuple[Any, ...]] = {
    Id: ("id", str, "str({0})"),
    Quantity | None: ("quantity", int, f"round((1.0 if {{0}} is None else {{0}}) * {QUANTITY_SCALE})"),
    Price | None: ("money", int | None, f"None if {{0}} is None else round({{0}} * {MONEY_SCALE})"),
    Title | None: ("text", str | None, "{0} or None"),
    Label | None: ("label", str | None, "None if {0} is None else str({0}) or None"),
    Tags | None: ("tags", list[str] | None, "{0}"),
}

LINE_FIELDS = {name: LineField(name, *_FIELD_TYPES[annotation]) for name, annotation in Line.__annotations__.items()}
ATTRIBUTE_FIELDS = tuple(ATTRIBUTE_ANNOTATIONS)  # the text, label and tags fields, which describe the item
CATALOG_FIELDS = (*ATTRIBUTE_FIELDS, "price")  # the fields that order lines supply to the catalog

OrderLine: Any = defstruct(
    "OrderLine",
    [(name, field.stored_type, None) for name, field in LINE_FIELDS.items()],
    module=__name__,
    array_like=True,
    gc=False,
)
"""A stored line. Quantities are in QUANTITY_SCALE and amounts in MONEY_SCALE; absent trailing fields decode as None."""


def trim_line(values: LineValues) -> LineValues:
    """Remove the trailing nulls after the first MIN_LINE_WIDTH values."""
    while len(values) > MIN_LINE_WIDTH and values[-1] is None:
        values = values[:-1]
    return values


def _compile_converter() -> Callable[[list[Line]], list[LineValues]]:
    """Generate one comprehension for all fields, as `dataclasses` generates methods.

    It runs for every ingested line, where a function call per field would be the largest cost of decoding. A line
    that has no field after MIN_LINE_WIDTH costs only one comparison for each of them.
    """
    values = [field.conversion.format(f"line.{name}") for name, field in LINE_FIELDS.items()]
    is_short = " and ".join(f"line.{name} is None" for name in list(LINE_FIELDS)[MIN_LINE_WIDTH:])
    line = f"({', '.join(values[:MIN_LINE_WIDTH])}) if {is_short} else trim_line(({', '.join(values)}))"
    namespace = {"trim_line": trim_line, "round": float.__round__}  # faster than the builtin
    return eval(f"lambda lines: [{line} for line in lines]", namespace)  # type: ignore[no-any-return]


convert_lines = _compile_converter()
"""Convert a list of wire `Line`s to trimmed `LineValues`, which decode as `OrderLine`s."""
