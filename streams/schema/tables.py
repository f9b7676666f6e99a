"""Order lines as polars tables."""

import polars as pl

from streams.schema.fields import LINE_FIELDS

_DTYPES: dict[str, pl.DataType] = {"quantity": pl.Int64(), "money": pl.Int64(), "tags": pl.List(pl.String)}

LINE_SCHEMA = pl.Schema({name: _DTYPES.get(field.kind, pl.String()) for name, field in LINE_FIELDS.items()})
"""The dtype of each stored line field."""


def encode_order_events(lines: pl.DataFrame) -> list[bytes]:
    """Encode a table with one row per line as one JSON `OrderEvent` per order.

    `lines` has `order_id`, `time` (UTC) and `item_id`. It may have the other fields of `Line` in their wire units,
    and `community`, `region` and `currency`.
    """
    orders = lines.group_by("order_id", maintain_order=True).agg(
        pl.col("time").first().cast(pl.Datetime("us")).dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ"),
        *(pl.col(name).first() for name in ("community", "region", "currency") if name in lines.columns),
        lines=pl.struct([name for name in LINE_FIELDS if name in lines.columns]),
    )
    return orders.select(pl.struct(pl.all()).struct.json_encode().cast(pl.Binary)).to_series().to_list()
