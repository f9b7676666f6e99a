"""`cobuy backup` and `cobuy restore`. Both work while the service runs."""

from pathlib import Path
from typing import Annotated

import typer

from cobuy.cli.options import BrokersOption, DataOption, StoreOption, open_shop


def create_backup(
    file: Annotated[Path, typer.Argument(dir_okay=False, help="Where to write it.")],
    brokers: BrokersOption = None,
    data: DataOption = None,
    store: StoreOption = None,
) -> None:
    """Save the orders, the catalogue and the live releases in one file."""
    from cobuy.operations.backup import write_backup
    from cobuy.terminal.output import print_notes

    shop = open_shop(must_exist=False, data=data, store=store, brokers=brokers)
    typer.echo(f"Saved {write_backup(shop, file, print_notes):,} ledger entries to {file}")


def load_backup(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="Written by `cobuy backup`.")],
    brokers: BrokersOption = None,
    data: DataOption = None,
    store: StoreOption = None,
) -> None:
    """Merge a backup into a data directory or, with --brokers, into Kafka."""
    from cobuy.operations.backup import restore_backup
    from cobuy.terminal.output import print_notes

    shop = open_shop(must_exist=False, data=data, store=store, brokers=brokers)
    typer.echo(f"Restored {restore_backup(shop, file, print_notes):,} ledger entries from {file}")
