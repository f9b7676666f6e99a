"""`cobuy export`."""

from typing import Literal

from cobuy.cli.options import DataOption, OutputOption, StoreOption, open_shop

PRINTED_EMBEDDING_COLUMNS = 6


def export_table(
    table: Literal["graph", "monthly", "embeddings"],
    output: OutputOption = None,
    data: DataOption = None,
    store: StoreOption = None,
) -> None:
    """Write out the co-purchase graph, the monthly totals or the item vectors."""
    from cobuy.operations.export import export_embeddings, export_graph, export_monthly_totals
    from cobuy.terminal.output import write_chunks, write_table

    shop = open_shop(data=data, store=store)
    if table == "graph":
        write_chunks(export_graph(shop), output, sort_column="orders")
    elif table == "monthly":
        write_chunks(export_monthly_totals(shop), output)
    else:
        write_table(export_embeddings(shop)[:, : None if output else PRINTED_EMBEDDING_COLUMNS], output)
