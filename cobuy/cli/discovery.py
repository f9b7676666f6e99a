"""`cobuy similar` and `cobuy sets`."""

from typing import Annotated

import typer

from cobuy.cli.options import DataOption, OutputOption, StoreOption, open_shop
from streams.common.errors import DataError
from streams.common.limits import MAX_LIMIT

DEFAULT_PRINTED_SETS = 30


def show_similar_items(
    item: Annotated[str, typer.Argument(metavar="ITEM", help="The item's id. It may be sold out.")],
    limit: Annotated[int, typer.Option(min=1, max=MAX_LIMIT, help="How many items to offer.")] = 10,
    region: Annotated[str | None, typer.Option(metavar="NAME", help="The shopper's region.")] = None,
    output: OutputOption = None,
    data: DataOption = None,
    store: StoreOption = None,
) -> None:
    """Show in-stock substitutes for an item."""
    from cobuy.operations.lookup import load_recommender
    from cobuy.terminal.results import write_offers

    reply = load_recommender(open_shop(data=data, store=store)).similar_items.find_similar_items(item, limit, region)
    if reply.unknown_items:
        raise DataError(f'the catalog has no item with the id "{item}"')
    write_offers(reply.items, output)


def list_sets(
    margin: Annotated[
        float | None, typer.Option(help="Show the largest discount that keeps this margin, such as 0.3 for 30%.")
    ] = None,
    size: Annotated[int | None, typer.Option(min=2, max=3, help="2 for pairs only, 3 for triples only.")] = None,
    cross_category: Annotated[
        bool, typer.Option("--cross-category", help="Only sets with no two products of one category.")
    ] = False,
    limit: Annotated[
        int | None, typer.Option(min=1, help="How many sets.", show_default=f"{DEFAULT_PRINTED_SETS}; all in a file")
    ] = None,
    output: OutputOption = None,
    data: DataOption = None,
    store: StoreOption = None,
) -> None:
    """List pairs and triples of products that are worth selling together."""
    import polars as pl

    from cobuy.operations.sets import read_product_sets, select_sets, validate_margin
    from cobuy.terminal.output import print_notes, write_table

    validate_margin(margin)
    sets = select_sets(read_product_sets(open_shop(data=data, store=store)), size, cross_category, margin)
    table = sets.head(limit or (len(sets) if output else DEFAULT_PRINTED_SETS))
    if margin is None:
        table = table.drop("max_discount")
    if output is None:
        table = table.drop("product_ids", "categories")
    if output is None or output.suffix.lower() == ".csv":  # neither has a list type
        table = table.with_columns(pl.col(pl.List(pl.String)).list.eval(pl.element().fill_null("")).list.join(" + "))
    write_table(table, output)
    if sets.is_empty():
        print_notes("No such set is bought together significantly more often than by chance.")
    elif len(table) < len(sets):
        print_notes(f"These are the best {len(table):,} of {len(sets):,} sets.")
    if margin is not None and table["max_discount"].has_nulls():
        print_notes("A discount needs the price and cost of every item; load costs with `cobuy import --items FILE`.")
