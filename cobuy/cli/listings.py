"""`cobuy listings`. It reads tables of listings, not the shop's orders."""

from pathlib import Path
from typing import Annotated

import typer

from cobuy.cli.options import DataOption, EncodingOption, OutputOption, RegionsOption
from streams.common.errors import ConfigError, StateError
from streams.importer.options import ImportOptions

app = typer.Typer(help="Predict how a new listing will do.", no_args_is_help=True)

ListingsArgument = Annotated[
    Path, typer.Argument(help="Listings: CSV, Excel, Parquet or JSON Lines.", show_default=False)
]
ModelOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The model's file; by default listings.model in the data directory.")
]

MODEL_FILE_NAME = "listings.model"
PRINTED_COLUMNS = ("region", "category", "category_name", "title", "price", "score")  # besides the first


@app.command("train")
def train_listings_model(
    file: ListingsArgument,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The outcome to learn.")] = "deal_probability",
    regions: RegionsOption = None,
    model: ModelOption = None,
    encoding: EncodingOption = None,
    data: DataOption = None,
) -> None:
    """Train on listings with a known outcome: region, and any of city, category, price, title, description..."""
    import polars as pl

    from cobuy.config.settings import load_settings
    from cobuy.terminal.output import print_notes, show_progress, write_table
    from models.common.device import select_device
    from models.common.job import JobContext
    from models.listings.job import NO_REGIONS, train_model
    from models.registry.serialization import serialize_model
    from streams.importer.catalog_files import read_regions
    from streams.importer.formats.reader import read_table

    settings = load_settings(data=data)
    path, table, coordinates = model or settings.data / MODEL_FILE_NAME, read_table(file, encoding), NO_REGIONS
    if path.is_dir():
        raise ConfigError(f"{path} is a directory; give --model the name of a file")
    if regions:
        region_table = read_regions(regions, ImportOptions(encoding=encoding))
        coordinates, dead_letters = region_table.rows, [row.dead_letter for row in region_table.rejections]
        print_notes(*(f"Left out {dead_letter.source}: {dead_letter.reason}" for dead_letter in dead_letters))
    with show_progress() as report_progress:
        context = JobContext(select_device(settings.device), report_progress=report_progress)
        trained = train_model(table, target, context, coordinates)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(serialize_model(trained))
    write_table(pl.DataFrame(trained.backtest)["method", "rmse", "mae", "r2"], title="On a tenth held out")
    print_notes(
        f"Learned {target} from {', '.join(trained.metadata['columns'])} of {trained.metadata['listings']:,} listings.",
        *trained.notes,
        f"The model is in {path}.",
    )


@app.command("score")
def score_listings_file(
    file: ListingsArgument,
    output: OutputOption = None,
    model: ModelOption = None,
    encoding: EncodingOption = None,
    data: DataOption = None,
) -> None:
    """Give each listing its expected outcome, in a new last column, `score`."""
    from cobuy.config.settings import load_settings
    from cobuy.terminal.output import print_notes, write_table
    from models.common.device import select_device
    from models.listings.job import score_listings
    from models.registry.serialization import deserialize_model
    from streams.importer.formats.reader import read_table

    settings = load_settings(data=data)
    path = model or settings.data / MODEL_FILE_NAME
    if not path.is_file():
        raise StateError(f"there is no listings model at {path}; make one with `cobuy listings train FILE`")
    table = read_table(file, encoding)
    scores, warnings = score_listings(deserialize_model(path.read_bytes()), table, select_device(settings.device))
    table = table.drop("score", strict=False).with_columns(score=scores.round(6))
    if output is None:
        table = table[
            [name for index, name in enumerate(table.columns) if not index or name.lower() in PRINTED_COLUMNS]
        ]
    write_table(table, output, title="Expected outcome")
    print_notes(*warnings)
