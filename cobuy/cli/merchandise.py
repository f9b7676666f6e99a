"""`cobuy non-merchandise`."""

from cobuy.cli.options import DataOption, OutputOption, StoreOption, open_shop


def list_non_merchandise(output: OutputOption = None, data: DataOption = None, store: StoreOption = None) -> None:
    """List shipping, fees, gift cards and other items that are never offered, with the reason."""
    from cobuy.operations.merchandise import read_non_merchandise
    from cobuy.terminal.output import print_notes, write_table

    write_table(read_non_merchandise(open_shop(data=data, store=store)), output)
    print_notes("To overrule an item, set its never_offer with `cobuy import --items FILE` or POST /v1/items.")
