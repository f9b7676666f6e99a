"""`cobuy trends` and `cobuy demand`."""

from typing import Annotated

import typer

from cobuy.cli.options import DataOption, OutputOption, StoreOption, open_shop
from streams.common.errors import ConfigError


def show_trends(
    community: Annotated[str | None, typer.Option(metavar="NAME", help="Only this community.")] = None,
    tag: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tag.")] = None,
    output: OutputOption = None,
    data: DataOption = None,
    store: StoreOption = None,
) -> None:
    """Show each tag's probability of joining a community's top list, having been off it a year earlier."""
    from cobuy.terminal.results import write_forecast

    model = open_shop(data=data, store=store).require_release("trends").model
    write_forecast(model.tables["trends"], output, "Likely trends", "score", model.notes, community=community, tag=tag)


def show_demand(
    item: Annotated[str | None, typer.Option(metavar="ID", help="Forecast this item in each region.")] = None,
    region: Annotated[str | None, typer.Option(metavar="NAME", help="Only this region.")] = None,
    category: Annotated[str | None, typer.Option(metavar="NAME", help="Only this category.")] = None,
    output: OutputOption = None,
    data: DataOption = None,
    store: StoreOption = None,
) -> None:
    """Show how many units are expected to sell where, with an 80% interval from low to high."""
    from cobuy.terminal.results import write_forecast
    from models.demand.items import forecast_item_demand

    if item is not None and category is not None:
        raise ConfigError("an item has its own category; give --item or --category, not both")
    shop = open_shop(data=data, store=store)
    model = shop.require_release("demand").model
    table = model.tables["demand"]
    if item is not None:
        table = forecast_item_demand(shop.load_snapshot(), table, item)
    write_forecast(table, output, "Expected demand", "units", model.notes, region=region, category=category)
