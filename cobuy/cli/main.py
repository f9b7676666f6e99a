"""The `cobuy` command. A command function's docstring is its help text, and its parameter names are its flags."""

import gc
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from cobuy.cli import (
    alerts,
    backup,
    discovery,
    export,
    forecasts,
    importing,
    jobs,
    listings,
    lookup,
    merchandise,
    rules,
    service,
    status,
)
from streams.common.errors import CobuyError

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": service.run_demo,
    "import": importing.import_files,
    "run": service.run_service,
    "train": jobs.train_jobs,
    "bundles": lookup.show_bundles,
    "similar": discovery.show_similar_items,
    "sets": discovery.list_sets,
    "trends": forecasts.show_trends,
    "demand": forecasts.show_demand,
    "non-merchandise": merchandise.list_non_merchandise,
    "evaluate": jobs.evaluate_jobs,
    "export": export.export_table,
    "status": status.show_status,
    "releases": jobs.list_releases,
    "rollback": jobs.roll_back_release,
    "backup": backup.create_backup,
    "restore": backup.load_backup,
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for name, function in COMMANDS.items():
    app.command(name)(function)
app.add_typer(rules.app, name="rules")
app.add_typer(alerts.app, name="alerts")
app.add_typer(listings.app, name="listings")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"cobuy {version('cobuy')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
) -> None:
    """Bundles, trends and demand from a shop's orders. Start with `cobuy demo`."""


def main() -> None:
    if sys.argv[1:2] != ["run"]:  # a service needs short collection pauses; other commands gain from fewer
        gc.set_threshold(100_000)
    try:
        app()
    except (CobuyError, OSError) as error:
        from cobuy.terminal.output import print_notes

        print_notes(f"error: {error}")
        sys.exit(1)
    finally:
        if "torch" not in sys.modules:  # its extensions report frozen objects as leaks
            gc.freeze()  # otherwise the interpreter traverses every loaded module several times at exit
