"""Finds the imported items whose titles are not those of merchandise, for the summary and for `--offer-fees`."""

import polars as pl

from streams.aggregates.merchandise import classify_items
from streams.ingest.decoder import EventDecoder
from streams.schema.record import decode_record

_LINE_SCHEMA = pl.Schema({"item_id": pl.String, "title": pl.String, "price": pl.Int64})


class FeeDetector:
    """Finds the items that have a fee's title on most of their lines. `titles` holds each table's distinct titles."""

    def __init__(self, titles: list[pl.Series]) -> None:
        self._fee_titles = {title for column in titles for title in _filter_fee_titles(column)}
        self._votes = [pl.DataFrame(schema={"item_id": pl.String, "votes": pl.Int64})]

    def count_lines(self, lines: pl.DataFrame) -> None:
        """Lines with a price of zero are not counted."""
        if self._fee_titles and "title" in lines.columns:
            lines = lines.filter(pl.col("price").ne_missing(0)) if "price" in lines.columns else lines
            vote = pl.when(pl.col("title").is_in(list(self._fee_titles))).then(1).otherwise(-1).cast(pl.Int64)
            self._votes.append(lines.group_by("item_id").agg(votes=vote.sum()))

    def count_events(self, decoder: EventDecoder, records: list[bytes]) -> None:
        """Count the lines of JSON `records`, at the cost of decoding them a second time."""
        versions = (decode_record(record).version for _, record, _ in decoder.decode_batch(records, str).orders)
        rows = [(line.item_id, line.title, line.price) for version in versions if version for line in version.lines]
        lines = pl.DataFrame(rows, _LINE_SCHEMA, orient="row")
        self._fee_titles.update(_filter_fee_titles(lines["title"].unique()))
        self.count_lines(lines)

    def get_fee_item_ids(self) -> list[str]:
        totals = pl.concat(self._votes).group_by("item_id").sum()
        return totals.filter(pl.col("votes") > 0)["item_id"].drop_nulls().sort().to_list()


def _filter_fee_titles(titles: pl.Series) -> pl.Series:
    no_text = pl.lit(None, pl.String)
    items = titles.to_frame("title").with_columns(item_id=no_text, category=no_text, price=None, always_free=False)
    return titles.filter(classify_items(items).is_not_null())
