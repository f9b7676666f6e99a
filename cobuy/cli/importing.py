"""`cobuy import`."""

import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cobuy.cli.options import BrokersOption, DataOption, EncodingOption, RegionsOption, open_shop
from streams.common.errors import ConfigError, DataError
from streams.importer.options import DateOrder, DecimalMark, ImportOptions, UpdatedAtScope

if TYPE_CHECKING:
    from streams.ingest.client import WriteBatch, WriteResult


def import_files(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="Orders: CSV, TSV, Excel, Parquet or JSON Lines, gzipped or not.", show_default=False),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=NAME", help="Read a field from this column, as in order_id=Invoice. Repeatable."),
    ] = None,
    items: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A catalogue: item_id, title, price, available, never_offer, ..."),
    ] = None,
    regions: RegionsOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be read, and write nothing.")] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite stored orders, even newer or cancelled ones, with these.")
    ] = False,
    encoding: EncodingOption = None,
    date_order: Annotated[
        DateOrder | None, typer.Option(help="How to read 01/02/2026, if the file doesn't show.")
    ] = None,
    decimal: Annotated[DecimalMark | None, typer.Option(help="The decimal mark, if the file doesn't show.")] = None,
    updated_at: Annotated[
        UpdatedAtScope | None,
        typer.Option(
            help="Whether updated_at dates a version of the whole order, or one line, if the file doesn't show."
        ),
    ] = None,
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sheet of a workbook that holds the orders.")
    ] = None,
    offer_fees: Annotated[
        bool,
        typer.Option("--offer-fees", help="Offer this file's items that are titled Postage, Gift card and the like."),
    ] = False,
    data: DataOption = None,
    brokers: BrokersOption = None,
) -> None:
    """Load order history from files. Importing them again applies corrections, and counts nothing twice."""
    from cobuy.terminal.import_report import (
        print_item_outcomes,
        print_lines,
        print_order_outcomes,
        print_sources,
        print_summary,
    )
    from cobuy.terminal.output import show_progress, write_table
    from streams.importer.pipeline import ImportPipeline

    if not (files or items or regions):
        raise ConfigError("nothing to import; give a file of orders, --items FILE or --regions FILE")
    shop = open_shop(must_exist=False, data=data, brokers=brokers)
    time_zone = shop.settings.rules.time_zone
    options = ImportOptions(
        time_zone, _parse_columns(column or []), encoding, date_order, decimal, sheet, offer_fees, updated_at, replace
    )
    get_secret = (lambda: os.urandom(32)) if dry_run else shop.get_secret
    with ImportPipeline(options, get_secret, partial(shop.load_snapshot, require_all_shards=False)) as pipeline:
        with show_progress() as report_progress:
            for path in dict.fromkeys(files or []):
                pipeline.read_orders(path, report_progress)
        if items:
            pipeline.read_items(items)
        if regions:
            pipeline.read_regions(regions)
        print_sources(pipeline.sources)
        destination = nullcontext(shop.create_ingest_client(_NullWriter())) if dry_run else shop.open_ingest_client()
        with destination as client, show_progress() as report_progress:
            summary = pipeline.write(client, report_progress)
    if dry_run and summary.preview is not None:
        write_table(summary.preview, title="The first lines, as they are understood")
    print_summary(summary, time_zone)
    if dry_run:
        print_lines("This was a dry run: nothing was written.")
    else:
        print_order_outcomes(summary)
        print_item_outcomes(summary)
        if summary.rejection_counts:
            print_lines(f"Rejected rows are listed in {client.dead_letter_location}")
    if files and not summary.has_order_events:
        raise DataError("no order was taken" + ("" if summary.rejection_counts else ", because the files hold none"))


class _NullWriter:
    """The `BatchWriter` of a dry run."""

    def write(self, batch: WriteBatch, events: object = None) -> WriteResult:
        from streams.ingest.client import WriteResult

        return WriteResult([], ["queued"] * len(batch.orders))


def _parse_columns(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise ConfigError(f'--column "{pair}" is not of the form FIELD=NAME, as in --column order_id=Invoice')
    return {field.strip(): column.strip() for field, _, column in (pair.partition("=") for pair in pairs)}
