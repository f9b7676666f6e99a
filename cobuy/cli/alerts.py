"""`cobuy alerts`."""

from typing import Annotated

import typer

from cobuy.cli.options import DataOption
from streams.common.errors import ConfigError

app = typer.Typer(help="Check the delivery of trend alerts.", no_args_is_help=True)


@app.command("test")
def check_subscribers(
    names: Annotated[list[str] | None, typer.Argument(metavar="[SUBSCRIBER]...", help="By default, all.")] = None,
    data: DataOption = None,
) -> None:
    """Send one test alert to subscribers named in the settings, and report each outcome."""
    import asyncio

    from cobuy.alerts.senders import send_test_alerts
    from cobuy.config.settings import load_settings
    from cobuy.terminal.output import print_notes

    subscribers = load_settings(data=data).alerts.subscribers
    if not subscribers:
        raise ConfigError("there are no subscribers; add one to cobuy.toml, under [alerts.subscribers.NAME]")
    if unknown := [name for name in names or [] if name not in subscribers]:
        raise ConfigError(f'there is no subscriber "{unknown[0]}"; the settings name {", ".join(subscribers)}')
    errors = asyncio.run(send_test_alerts({name: subscribers[name] for name in names or subscribers}))
    print_notes(
        *(f"{name}: not delivered ({error})" if error else f"{name}: delivered" for name, error in errors.items())
    )
    if any(errors.values()):
        raise typer.Exit(1)
