"""`cobuy run` and `cobuy demo`."""

from typing import Annotated

import typer

from cobuy.cli.options import BrokersOption, DataOption, StoreOption

PortOption = Annotated[int | None, typer.Option(help="For HTTP.", show_default="8700")]
HostOption = Annotated[
    str | None, typer.Option(help="Any but a loopback address needs tokens.", show_default="127.0.0.1")
]


def run_service(
    roles: Annotated[str | None, typer.Option(metavar="LIST", show_default="ingest,jobs,serve")] = None,
    brokers: BrokersOption = None,
    port: PortOption = None,
    host: HostOption = None,
    data: DataOption = None,
    store: StoreOption = None,
) -> None:
    """Run the service until SIGTERM or Ctrl-C."""
    from cobuy.config.settings import load_settings
    from cobuy.server import run_server

    run_server(load_settings(roles=roles, brokers=brokers, port=port, host=host, data=data, store=store))


def run_demo(
    exit_when_done: Annotated[bool, typer.Option("--exit", help="Stop when done, and leave no service up.")] = False,
    max_orders: Annotated[int | None, typer.Option(min=1_000, help="Use an even sample of this size.")] = None,
    brokers: BrokersOption = None,
    port: PortOption = None,
    host: HostOption = None,
    data: DataOption = None,
) -> None:
    """Load a year of real grocery orders, train, replay the last weeks live, and leave the page up."""
    from cobuy.config.settings import load_settings
    from cobuy.demo import runner

    runner.run_demo(load_settings(brokers=brokers, port=port, host=host, data=data), max_orders, exit_when_done)
