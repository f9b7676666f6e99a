"""`cobuy rules`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cobuy.cli.options import BrokersOption, DataOption, OutputOption, open_shop
from streams.common.errors import DataError

if TYPE_CHECKING:
    from cobuy.operations.rule_store import MerchandisingRuleStore

app = typer.Typer(help="Block, boost or pin offers with merchandising rules.", no_args_is_help=True)

RuleIdArgument = Annotated[str, typer.Argument(metavar="ID", help="The rule's name.", show_default=False)]


@app.command("list")
def list_rules(output: OutputOption = None, data: DataOption = None, brokers: BrokersOption = None) -> None:
    """List the rules, including those that have ended or not started."""
    import msgspec
    import polars as pl

    from cobuy.terminal.output import write_table
    from streams.schema.rules import MerchandisingRule

    rows = [
        {"id": rule_id}
        | {
            name: msgspec.json.encode(value).decode() if isinstance(value, dict | tuple) else value
            for name, value in msgspec.to_builtins(rule).items()
        }
        for rule_id, rule in _open_store(data, brokers).read_rules().items()
    ]
    schema = {name: float if name == "factor" else str for name in ("id", *MerchandisingRule.__struct_fields__)}
    write_table(pl.DataFrame(rows, schema), output)


@app.command("show")
def show_rule(rule_id: RuleIdArgument, data: DataOption = None, brokers: BrokersOption = None) -> None:
    """Print one rule as JSON."""
    import json

    import msgspec

    from cobuy.operations.rule_store import describe_missing_rule

    if (rule := _open_store(data, brokers).read_rules().get(rule_id)) is None:
        raise DataError(describe_missing_rule(rule_id))
    typer.echo(json.dumps(msgspec.to_builtins(rule), indent=2))  # ASCII, so no label can hold a terminal control code


@app.command("put")
def put_rule(
    rule_id: RuleIdArgument,
    rule: Annotated[str, typer.Argument(help="JSON, a file of JSON, or - for standard input.", show_default=False)],
    data: DataOption = None,
    brokers: BrokersOption = None,
) -> None:
    """Create or replace a rule, such as '{"action": "block", "match": {"categories": ["cigarettes"]}}'."""
    import os

    from cobuy.terminal.output import print_notes
    from streams.schema.rules import decode_merchandising_rule, validate_rule_id

    validate_rule_id(rule_id)
    if rule == "-":
        body = typer.get_binary_stream("stdin").read()
    else:
        body = os.fsencode(rule) if rule.lstrip().startswith("{") else Path(rule).read_bytes()
    decoded_rule = decode_merchandising_rule(body)
    _open_store(data, brokers).put_rule(rule_id, decoded_rule)
    print_notes(f"Stored the rule {rule_id}.")


@app.command("delete")
def delete_rule(rule_id: RuleIdArgument, data: DataOption = None, brokers: BrokersOption = None) -> None:
    """Delete a rule."""
    from cobuy.operations.rule_store import describe_missing_rule
    from cobuy.terminal.output import print_notes

    if not _open_store(data, brokers).delete_rule(rule_id):
        raise DataError(describe_missing_rule(rule_id))
    print_notes(f"Deleted the rule {rule_id}.")


def _open_store(data: Path | None, brokers: str | None) -> MerchandisingRuleStore:
    from cobuy.config.settings import load_settings
    from cobuy.operations.rule_store import MerchandisingRuleStore
    from streams.kafka.provisioning import prepare_topics

    shop = open_shop(must_exist=not load_settings(data=data, brokers=brokers).brokers, data=data, brokers=brokers)
    if shop.kafka:
        prepare_topics(shop.kafka)
    return MerchandisingRuleStore(shop, lambda: shop.open_ingest_client(allow_demo=True))
