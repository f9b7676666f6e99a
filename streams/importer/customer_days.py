"""Orders of a table without order ids. Each is one customer's day, so its id depends on the time zone."""

from collections.abc import Callable
from hashlib import blake2b

import polars as pl

from streams.importer.parsers.times import UTC_DATETIME
from streams.snapshot.snapshot import Snapshot

CUSTOMER_HASH = "cobuy:customer"  # the column with the keyed hash of a line's customer id
_DIGEST_BYTES = 12


class CustomerDayGrouper:
    """Derives order ids from `secret`. `load_snapshot` returns the stored orders, and is called once."""

    def __init__(self, secret: bytes, time_zone: str, load_snapshot: Callable[[], Snapshot]) -> None:
        self._hash_key, self._time_zone = blake2b(secret).digest(), time_zone
        has_hashed_id = pl.col("order_id").str.len_bytes() == 2 * _DIGEST_BYTES
        self._stored_orders = pl.concat(
            chunk.select("order_id", pl.col("time").cast(UTC_DATETIME)).filter(has_hashed_id).unique()
            for chunk in load_snapshot().line_reader.iter_chunks(["time"])
        )

    def hash_ids(self, ids: pl.Series) -> pl.Series:
        """Return keyed hashes of `ids`, which cannot be linked to them without the secret."""
        distinct_ids = ids.drop_nulls().unique()
        hashes = [
            blake2b(text.encode(), key=self._hash_key, digest_size=_DIGEST_BYTES).hexdigest() for text in distinct_ids
        ]
        return ids.replace_strict(distinct_ids, pl.Series(hashes, dtype=pl.String), return_dtype=pl.String)

    def compute_order_ids(self, lines: pl.DataFrame, day_offset: int = 0) -> pl.Series:
        """Return the order id for each line's `CUSTOMER_HASH` and its local day plus `day_offset`."""
        day = pl.col("time").dt.convert_time_zone(self._time_zone).dt.date() + pl.duration(days=day_offset)
        keys = lines.select(order_id=pl.col(CUSTOMER_HASH) + day.cast(pl.String).fill_null(""))
        return self.hash_ids(keys.to_series())

    def find_regrouped_orders(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Return the `order_id` and `time` of the stored orders that hold some of `lines` under an obsolete id.

        Such an order has the exact time of a line, and the id of that customer's previous or next day.
        """
        other_orders = self._stored_orders.join(lines, "order_id", "anti")
        candidates = lines.select(CUSTOMER_HASH, "time").join(other_orders, "time", "semi").drop_nulls().unique()
        adjacent_orders = pl.concat(
            candidates.select(self.compute_order_ids(candidates, day_offset), "time") for day_offset in (-1, 1)
        )
        return other_orders.join(adjacent_orders, ["order_id", "time"], "semi").unique()
