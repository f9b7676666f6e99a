"""Display of cart replies, forecasts and training results."""

from pathlib import Path

import msgspec
import polars as pl
import typer

from cobuy.operations.training import run_job
from cobuy.runtime.shop import ShopContext
from cobuy.terminal.output import print_notes, show_progress, write_table
from index.schema import CartReply, Offer
from streams.common.errors import CobuyError, ConfigError

MAX_FORECAST_ROWS = 30  # in a terminal


def write_offers(offers: list[Offer], output_path: Path | None = None, title: str | None = None) -> None:
    text, number = pl.String, pl.Float64
    schema = {"item_id": text, "title": text, "category": text, "price": number, "score": number, "reason": text}
    file_schema = dict.fromkeys(("product_id", "url", "image_url", "currency"), text)  # too wide for a terminal
    table = pl.DataFrame(msgspec.to_builtins(offers), schema | file_schema)
    if output_path is None:
        table = table.select(name for name in schema if name == "item_id" or table[name].is_not_null().any())
    write_table(table, output_path, title=title)


def write_reply(reply: CartReply, output_path: Path | None = None, title: str | None = None) -> None:
    write_offers(reply.items, output_path, title)
    for offer_set in reply.sets:
        titles = " + ".join(offer.title or offer.item_id for offer in offer_set.items)
        print_notes(f"Together, for {offer_set.price:g}: {titles}")
    if reply.gap is not None:
        print_notes(
            f"The cart is {reply.gap:g} short of the threshold." if reply.gap else "The cart meets the threshold."
        )
    if reply.unknown_items:
        print_notes(f"Not in the catalogue: {', '.join(reply.unknown_items)}")
    if reply.method == "graph":
        reason = "there are too few orders for a ranker" if reply.release else "`cobuy train` adds the ranker"
        print_notes(f"These are plain graph scores; {reason}.")
    elif reply.method == "best sellers":
        print_notes("Nothing is known about this cart, so these are best sellers.")
    if reply.explanation:
        print_notes(f"Rules that acted: {', '.join(reply.explanation.rules) or 'none'}")
        for item_id, sources in reply.explanation.sources.items():
            print_notes(f"Sources of {item_id}: {', '.join(sources)}")


def write_forecast(
    forecast: pl.DataFrame,
    output_path: Path | None,
    title: str,
    sort_column: str,
    notes: list[str],
    **filters: str | None,
) -> None:
    """Write the rows whose columns equal `filters`. A terminal gets only the greatest by `sort_column`, rounded."""
    for column, value in filters.items():
        if value is not None:
            if value not in forecast[column]:
                examples = ", ".join(forecast[column].unique(maintain_order=True).head(5))
                raise ConfigError(f'the forecast has no {column} "{value}"; it has, for example, {examples}')
            forecast = forecast.filter(pl.col(column) == value)
    if output_path is None:
        if len(forecast) > MAX_FORECAST_ROWS:
            notes = [
                f"These are the top {MAX_FORECAST_ROWS} of {len(forecast):,} rows; --output FILE writes them all.",
                *notes,
            ]
        forecast = forecast.sort(sort_column, descending=True, maintain_order=True).head(MAX_FORECAST_ROWS)
        forecast = forecast.with_columns(pl.col(pl.Float64).round(2))
    write_table(forecast, output_path, title=title)
    print_notes(*notes)


def train_with_progress(shop: ShopContext, job_name: str, month: int | None = None, force: bool = False) -> None:
    """Call `run_job` with progress bars and print its outcome. Raise `CobuyError` if the release is refused."""
    with show_progress(f"{job_name}: ") as report_progress:
        release = run_job(shop, job_name, month, force, report_progress)
    if release is None:
        typer.echo(f"{job_name}: nothing has changed since the last training")
        return
    if release.refusal_reason:
        raise CobuyError(f"{job_name} release {release.id} was refused: {release.refusal_reason}")
    is_live = shop.registry.read_history(job_name).live == release
    state = "is live" if is_live else f"waits behind a rollback, until `cobuy rollback {job_name} --undo`"
    duration = f"{release.duration_seconds:.0f} s"
    typer.echo(f"{job_name}: release {release.id} {state} (trained in {duration} on {release.device})")
    print_notes(*(f"  {note}" for note in release.notes))
