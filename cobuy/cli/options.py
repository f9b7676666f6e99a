"""Options that several commands share. An option that is None leaves the value to the settings."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from models.jobs import JOBS
from streams.common.errors import ConfigError

if TYPE_CHECKING:
    from cobuy.runtime.shop import ShopContext

OUTPUT_SUFFIXES = (".csv", ".parquet", ".jsonl", ".ndjson")

JobName = StrEnum("JobName", list(JOBS))  # type: ignore[misc]


def open_shop(*, must_exist: bool = True, **flags: object) -> ShopContext:
    """Open the shop that `flags` and the settings name. With `must_exist`, a mistyped directory is an error."""
    from cobuy.config.settings import load_settings
    from cobuy.runtime.shop import ShopContext

    settings = load_settings(**flags)
    if must_exist and not settings.store and not settings.data.is_dir():
        raise ConfigError(f"there is no directory {settings.data}; name yours with --data, or run `cobuy import`")
    return ShopContext(settings)


def _validate_output_path(path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise typer.BadParameter(f"the name must end in one of {', '.join(OUTPUT_SUFFIXES)}")
    if path and not path.parent.is_dir():
        raise typer.BadParameter(f"there is no directory {path.parent}")
    return path


DataOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The data directory.", file_okay=False, show_default="./cobuy-data")
]
OutputOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Write .csv, .parquet or .jsonl instead.", callback=_validate_output_path, dir_okay=False
    ),
]
BrokersOption = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Kafka. Without it, cobuy runs embedded.")]
StoreOption = Annotated[
    str | None, typer.Option(metavar="LOCATION", help="A directory or s3://bucket/prefix that machines share.")
]
RegionsOption = Annotated[Path | None, typer.Option(metavar="FILE", help="A table of region, latitude, longitude.")]
EncodingOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of text files, if not UTF-8: cp1252, utf-16, ...")
]
