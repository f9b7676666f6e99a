"""`cobuy train`, `evaluate`, `releases` and `rollback`."""

from collections.abc import Callable
from typing import Annotated

import typer

from cobuy.cli.options import DataOption, JobName, OutputOption, StoreOption, open_shop
from models.jobs import JOBS
from streams.common.errors import CobuyError, InsufficientDataError

JobArgument = Annotated[JobName | None, typer.Argument(help="All of them, if none is named.", show_default=False)]
MonthOption = Annotated[
    str | None, typer.Option(metavar="YYYY-MM", help="The month to forecast, from earlier months only.")
]


def train_jobs(
    job: JobArgument = None,
    month: MonthOption = None,
    force: Annotated[bool, typer.Option("--force", help="Train although nothing has changed.")] = False,
    data: DataOption = None,
    store: StoreOption = None,
) -> None:
    """Train now, and release each model that passes validation. Running servers load it."""
    from cobuy.terminal.results import train_with_progress
    from streams.common.time import parse_month

    shop, target_month = open_shop(data=data, store=store), parse_month(month) if month else None
    _run_selected_jobs(job, lambda job_name: train_with_progress(shop, job_name, target_month, force))


def evaluate_jobs(
    job: JobArgument = None,
    month: MonthOption = None,
    ablations: Annotated[bool, typer.Option("--ablations", help="Also test trends and demand with parts off.")] = False,
    output: OutputOption = None,
    data: DataOption = None,
    store: StoreOption = None,
) -> None:
    """Backtest on the shop's own orders, beside simple baselines."""
    import polars as pl

    from cobuy.operations.training import evaluate_job
    from cobuy.terminal.output import show_progress, write_table
    from streams.common.time import parse_month

    shop, target_month = open_shop(data=data, store=store), parse_month(month) if month else None
    tables = []

    def run_backtest(job_name: str) -> None:
        with show_progress() as report_progress:
            table = evaluate_job(shop, job_name, target_month, ablations, report_progress)
        if output is None:
            write_table(table, title=f"Backtest of {job_name}")
        tables.append(table if job else table.insert_column(0, pl.lit(job_name).alias("job")))

    _run_selected_jobs(job, run_backtest)
    if output:
        write_table(pl.concat(tables, how="diagonal_relaxed"), output)


def list_releases(output: OutputOption = None, data: DataOption = None, store: StoreOption = None) -> None:
    """List each job's releases, newest first."""
    import polars as pl

    from cobuy.terminal.output import print_notes, write_table

    registry, rows = open_shop(data=data, store=store).registry, []
    for job_name in JOBS:
        history = registry.read_history(job_name)
        live_state = "live" if history.pinned_number is None else "live (rolled back)"
        for release in reversed(history.releases):
            reason, created = release.refusal_reason, f"{release.created_at:%Y-%m-%d %H:%M:%S}Z"
            state = f"refused: {reason}" if reason else live_state if release == history.live else "kept"
            rows.append((job_name, release.id, created, release.device, release.duration_seconds, state))
    if rows or output:
        columns = ["job", "release", "created", "device", "seconds", "state"]
        write_table(pl.DataFrame(rows, columns, orient="row"), output)
    else:
        print_notes("There are no releases yet; run `cobuy train`.")


def roll_back_release(
    job: JobName,
    undo: Annotated[bool, typer.Option("--undo", help="Follow the newest release again.")] = False,
    data: DataOption = None,
    store: StoreOption = None,
) -> None:
    """Make the previous release live, and keep it live whatever is trained later."""
    registry = open_shop(data=data, store=store).registry
    if undo:
        registry.unpin_release(job)
        typer.echo(f"{job}: the newest release is live again")
    else:
        release = registry.pin_previous_release(job)
        typer.echo(f"{job}: release {release.id} is live, until `cobuy rollback {job} --undo`")


def _run_selected_jobs(selected: str | None, run: Callable[[str], None]) -> None:
    """Call `run` for the `selected` job, or for every job even if one fails. Raise the first failure.

    `InsufficientDataError` counts as a failure only if no job succeeded.
    """
    from cobuy.terminal.output import print_notes

    job_names = [job_name for job_name in JOBS if selected in (None, job_name)]
    errors: dict[str, CobuyError] = {}
    for job_name in job_names:
        try:
            run(job_name)
        except CobuyError as error:
            errors[job_name] = error
    has_success = len(errors) < len(job_names)
    failures = [error for error in errors.values() if not (has_success and type(error) is InsufficientDataError)]
    print_notes(
        *(f"{name}: {error}" for name, error in errors.items() if not failures or str(error) != str(failures[0]))
    )
    if failures:
        raise failures[0]
