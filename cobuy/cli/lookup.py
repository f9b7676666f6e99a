"""`cobuy bundles`."""

from typing import Annotated

import typer

from cobuy.cli.options import DataOption, OutputOption, StoreOption, open_shop

Names = list[str] | None


def show_bundles(
    items: Annotated[list[str], typer.Argument(metavar="ITEM...", help="The ids in the cart.")],
    threshold: Annotated[float | None, typer.Option(help="Offer only what lifts the subtotal to this.")] = None,
    subtotal: Annotated[float | None, typer.Option(help="If not the sum of the items' prices.")] = None,
    limit: Annotated[int, typer.Option(help="How many items to offer.")] = 10,
    category: Annotated[Names, typer.Option(metavar="NAME", help="Only from this category. Repeatable.")] = None,
    tag: Annotated[Names, typer.Option(metavar="NAME", help="Only with this tag. Repeatable.")] = None,
    merchant: Annotated[Names, typer.Option(metavar="NAME", help="Only from this merchant. Repeatable.")] = None,
    new_categories: Annotated[bool, typer.Option("--new-categories", help="None of the cart's own.")] = False,
    exclude_category: Annotated[Names, typer.Option(metavar="NAME", help="Not from this category. Repeatable.")] = None,
    quantity: Annotated[Names, typer.Option(metavar="ITEM=N", help="A cart item's quantity. Repeatable.")] = None,
    region: Annotated[str | None, typer.Option(help="The shopper's region.")] = None,
    community: Annotated[str | None, typer.Option(help="The shopper's community.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show the rules and sources that acted.")] = False,
    output: OutputOption = None,
    data: DataOption = None,
    store: StoreOption = None,
) -> None:
    """Show what to offer with a cart."""
    import msgspec

    from cobuy.operations.lookup import load_recommender
    from cobuy.terminal.results import write_reply
    from index.schema import CartRequest
    from streams.common.errors import DataError
    from streams.schema.validation import describe_decode_error

    fields = {
        "items": _build_entries(items, quantity or []),
        "limit": limit,
        "subtotal": subtotal,
        "threshold": threshold,
    }
    filters = {"categories": category, "tags": tag, "merchants": merchant, "new_categories_only": new_categories}
    context = {"exclude_categories": exclude_category, "region": region, "community": community, "explain": explain}
    try:
        request = msgspec.convert(fields | filters | context, CartRequest)
    except msgspec.ValidationError as error:
        raise DataError(describe_decode_error(error)) from None
    write_reply(load_recommender(open_shop(data=data, store=store)).recommend_items(request), output)


def _build_entries(item_ids: list[str], quantity_options: list[str]) -> list[object]:
    """Return the `items` of a cart request. Each of `quantity_options` is `ITEM=N`, where ITEM is in `item_ids`."""
    entries: dict[str, object] = {}
    for option in quantity_options:
        item_id, _, quantity = option.rpartition("=")
        if item_id not in item_ids:
            raise typer.BadParameter(f"{option!r} is not ITEM=N for an ITEM in the cart", param_hint="--quantity")
        try:
            entries[item_id] = {"item_id": item_id, "quantity": float(quantity)}
        except ValueError:
            raise typer.BadParameter(f"{quantity!r} is not a number", param_hint="--quantity") from None
    return [entries.get(item_id, item_id) for item_id in item_ids]
