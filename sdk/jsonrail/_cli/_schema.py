"""`jsonrail schema`: what a server would be sent, and who enforces what."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import click

from jsonrail._cli._files import load_output
from jsonrail._outputs._kinds import JsonOutput
from jsonrail._outputs._output import compile_output
from jsonrail._printable import printable
from jsonrail_schema import Cost, Plan, SchemaError, estimate_cost, simplify, to_regex
from jsonrail_schema._for_sdk import TARGETS, normalise, to_keywords, walk

_SECTIONS = {"client": "Only the client checks", "rewritten": "Rewritten", "narrowed": "Narrowed"}


@click.command()
@click.argument("source", metavar="FILE|module:Type")
@click.option("--target", type=click.Choice(list(TARGETS)), default="generic", show_default=True, help="The server.")
@click.option("--structure-only", is_flag=True, help="Show the form for a server that refused the full one.")
@click.option("--regex", is_flag=True, help="Print a regex for the JSON text of the schema's values.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--check", is_flag=True, help="Exit with status 1 if a constraint is left to the client.")
def schema(source: str, target: str, structure_only: bool, regex: bool, as_json: bool, check: bool) -> None:
    """Show how a schema is rewritten for a server."""
    compiled = compile_output(load_output(source))
    if not isinstance(compiled, JsonOutput):
        raise SchemaError(f"{source} describes text, not JSON.", hint="Give a JSON Schema or a type.")
    original = compiled.schema
    plan = simplify(original, target, structure_only=structure_only)
    if as_json:
        text = _json_report(original, plan, with_regex=regex)
    elif regex:
        text = to_regex(original)
    else:
        text = _text_report(original, plan)
    click.echo(printable(text).encode())

    left_to_client = [change for change in plan.changes if change.kind == "client"]
    if check and left_to_client:
        click.echo(f"Constraints that {target} leaves to the client: {len(left_to_client)}.", err=True)
        raise SystemExit(1)


def _json_report(original: dict[str, Any], plan: Plan, *, with_regex: bool) -> str:
    report = {
        "target": plan.target,
        "schema": plan.schema,
        "enforced": dict(_enforced(plan.schema)),
        "changes": [asdict(change) for change in plan.changes],
        "cost": {name: asdict(cost) for name, cost in _costs(original, plan).items()},
    }
    if with_regex:
        report["regex"] = to_regex(original)
    return _pretty(report)


def _text_report(original: dict[str, Any], plan: Plan) -> str:
    enforced = [f"{pointer or '(root)'}: {', '.join(keywords)}" for pointer, keywords in _enforced(plan.schema)]
    sections = [
        _section(f"Sent to {plan.target}", _pretty(plan.schema).split("\n")),
        _section("The server enforces", enforced),
    ]
    for kind, title in _SECTIONS.items():
        sections.append(_section(title, [str(change) for change in plan.changes if change.kind == kind]))
    costs = [_cost(name, cost) for name, cost in _costs(original, plan).items()]
    sections.append(_section("Cost as an automaton, as TGI builds one", costs))
    return "\n\n".join(sections)


def _costs(original: dict[str, Any], plan: Plan) -> dict[str, Cost]:
    return {"before": estimate_cost(original), "after": estimate_cost(plan.schema)}


def _pretty(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _section(title: str, lines: Iterable[str]) -> str:
    body = ["  " + line.replace("\n", "\\n") for line in lines]
    return "\n".join([f"{title}:", *(body or ["  nothing"])])


def _cost(name: str, cost: Cost) -> str:
    size = f"{name}: a regex of {cost.characters:,} characters"
    return f"{size}, {cost.states:,} states" if cost.safe else f"{size}; unsafe, as {cost.reason}"


def _enforced(sent: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """The keywords of each subschema, by its pointer in the schema that is sent."""
    for node in walk(normalise(sent)):
        # Only the keywords' names are wanted, so their subschemas are left out.
        keywords = [keyword for keyword in to_keywords(node, lambda subschema: {}) if keyword != "$ref"]
        if keywords:
            yield node.pointer, keywords
