"""`cobuy status`."""

from typing import Annotated

import typer

from cobuy.cli.options import DataOption, StoreOption, open_shop
from models.jobs import JOBS


def show_status(
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    data: DataOption = None,
    store: StoreOption = None,
) -> None:
    """Show the order count, the live releases and any health problems."""
    import msgspec

    from cobuy.operations.status import read_counts, read_job_status
    from cobuy.runtime.health import read_problems

    shop = open_shop(data=data, store=store)
    counts, problems = msgspec.structs.asdict(read_counts(shop)), read_problems(shop.settings.data)
    jobs = {job_name: read_job_status(shop, job_name) for job_name in JOBS}
    if json:
        typer.echo(msgspec.json.format(msgspec.json.encode(counts | {"jobs": jobs, "problems": problems})))
        return
    watermark = counts.pop("clock")
    rows = [(name, f"{count:,}") for name, count in counts.items()]
    rows.append(("clock", f"{watermark:%Y-%m-%d %H:%M %Z}" if watermark else "no orders yet"))
    for job_name, job in jobs.items():
        live = job.release
        state = f"release {live.id}, trained {live.created:%Y-%m-%d %H:%M} UTC" if live else "no release yet"
        parts = state + " (rolled back)" * job.pinned, job.problem and f"last run: {job.problem}", job.damage
        rows.append((job_name, "; ".join(filter(None, parts))))
    rows += (("problem", f"{problem.kind} in {problem.component}: {problem.detail}") for problem in problems)
    typer.echo("\n".join(f"{name:<9} {text}" for name, text in rows))
