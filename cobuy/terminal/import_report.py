"""The report of `cobuy import`: how each file is read, and the outcome of every row."""

import textwrap
from zoneinfo import ZoneInfo

import typer

from cobuy.runtime.text import sanitize_text
from cobuy.terminal.output import format_count
from streams.aggregates.overrides import ITEM_OUTCOMES
from streams.importer.summary import ImportSummary, SourceDescription
from streams.ingest.client import ORDER_OUTCOMES

_OUTCOME_LABELS = {
    "accepted": "taken",
    "returned": "returns and refunds",
    "cancelled": "of cancelled orders",
    "duplicate": "repeats or older versions of other rows",
    "ignored": "test orders and other events, ignored",
}
MAX_REASONS = MAX_UNUSED_COLUMNS = 8


def print_sources(sources: list[SourceDescription]) -> None:
    """Print the column mapping of each source. Sources with equal mappings share one entry."""
    names_by_description: dict[tuple[str, ...], list[str]] = {}
    for source in sources:
        lines = [f"  {field:<12} {column}" for field, column in source.field_sources.items()]
        if unused := source.unused_columns:
            suffix = f" and {len(unused) - MAX_UNUSED_COLUMNS} more" if len(unused) > MAX_UNUSED_COLUMNS else ""
            lines.append(f"  {'(not read)':<12} {', '.join(unused[:MAX_UNUSED_COLUMNS])}{suffix}")
        names_by_description.setdefault((source.kind, *lines), []).append(source.name)
    for (kind, *lines), names in names_by_description.items():
        print_lines(f"{', '.join(names)}: {kind}", *lines, "")


def print_summary(summary: ImportSummary, time_zone: str) -> None:
    labels = _OUTCOME_LABELS | {"accepted": f"taken, in {format_count(summary.order_count, 'order')}"}
    rows = [(summary.outcome_counts[outcome], label) for outcome, label in labels.items()]
    rows += [(summary.item_count, "items"), (summary.region_count, "regions")]
    reasons = summary.rejection_counts.most_common()
    for reason, count in reasons[:MAX_REASONS]:
        example = summary.rejection_examples[reason]
        detail = f"{example.reason} ({example.source})" if count == 1 else f"{reason} (such as {example.source})"
        rows.append((count, f"rejected: {detail}"))
    rows.append((sum(count for _, count in reasons[MAX_REASONS:]), "rejected for other reasons"))
    width = len(f"{summary.row_count:,}")
    print_lines(f"{format_count(summary.row_count, 'row')} read")
    print_lines(*(f"  {count:>{width},} {label}" for count, label in rows if count))
    if summary.time_range:
        first, last = (time.astimezone(ZoneInfo(time_zone)) for time in summary.time_range)
        print_lines(f"Orders run from {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} ({time_zone}).")
    if summary.multi_day_order_count:
        print_lines(
            f"Orders with rows more than a day apart: {summary.multi_day_order_count:,}. Each counts at its earliest "
            "time; if your order ids repeat, make them unique first."
        )
    if summary.fee_item_ids:
        item_ids = textwrap.shorten(", ".join(summary.fee_item_ids), 120, placeholder=" ...")
        print_lines(
            f"Not offered, as shipping, fees or the like: {item_ids}. `cobuy non-merchandise` lists all such items; "
            "--offer-fees offers these."
        )
    print_lines(*summary.warnings)


def print_order_outcomes(summary: ImportSummary) -> None:
    """Print what the import did to the stored orders."""
    counts = summary.order_outcome_counts
    if counts.total() > counts["queued"]:
        print_lines(f"Orders: {', '.join(f'{counts[name]:,} {name}' for name in ORDER_OUTCOMES if name != 'queued')}.")
    if counts["queued"]:
        print_lines(
            f"Queued in Kafka, with an outcome that is not known yet: {format_count(counts['queued'], 'order')}. "
            "Without --replace, the workers skip those whose stored order is newer or cancelled."
        )
    if summary.regrouped_order_count:
        print_lines(
            f"Withdrawn: {format_count(summary.regrouped_order_count, 'stored order')} whose rows fall on another day "
            "in this time zone, and now count on that day."
        )
    if counts["outdated"]:
        print_lines(
            "Outdated orders were not applied: the stored order is newer or cancelled, or a correction has superseded "
            "this version. If these files are right, import them again with --replace."
        )


def print_item_outcomes(summary: ImportSummary) -> None:
    """Print what the import did to the stored item overrides, unless Kafka has queued them."""
    counts = summary.item_outcome_counts
    if counts.total() > counts["queued"]:
        print_lines(f"Items: {', '.join(f'{counts[name]:,} {name}' for name in ITEM_OUTCOMES)}.")
    if counts["outdated"]:
        print_lines("Outdated items have a newer stored update. To ignore the file's updated_at, pass --replace.")


def print_lines(*lines: str) -> None:
    for line in lines:
        typer.echo(sanitize_text(line))
