"""`jsonrail schema`: what a server would be sent, and who enforces what."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from jsonrail._cli._files import load_output
from jsonrail._cli._terminal import printable
from jsonrail_schema import SchemaError
from jsonrail_schema._for_sdk import TARGETS

if TYPE_CHECKING:
    from jsonrail_schema import Cost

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
    from jsonrail._compiling._output import compile_output
    from jsonrail_schema import estimate_cost, simplify, to_regex

    original = compile_output(load_output(source)).schema
    if original is None:
        raise SchemaError(f"{source} describes text, not JSON.", hint="Give a JSON Schema or a type.")
    plan = simplify(original, target, structure_only=structure_only)
    if regex and not as_json:
        text = to_regex(original)
    else:
        sent = plan.schema
        enforced = dict(_enforced(sent))
        costs = {"before": estimate_cost(original), "after": estimate_cost(sent)}
        if as_json:
            report = {
                "target": target,
                "schema": sent,
                "enforced": enforced,
                "changes": [asdict(change) for change in plan.changes],
                "cost": {name: asdict(cost) for name, cost in costs.items()},
            }
            text = _pretty(report | {"regex": to_regex(original)} if regex else report)
        else:
            sections = {
                f"Sent to {target}": _pretty(sent).split("\n"),
                "The server enforces": [f"{at or '(root)'}: {', '.join(names)}" for at, names in enforced.items()],
                **{title: [str(c) for c in plan.changes if c.kind == kind] for kind, title in _SECTIONS.items()},
                "Cost as an automaton, as TGI builds one": [_cost(name, cost) for name, cost in costs.items()],
            }
            text = "\n\n".join(_section(title, lines) for title, lines in sections.items())
    click.echo(printable(text).encode())
    if check and (left := sum(change.kind == "client" for change in plan.changes)):
        click.echo(f"Constraints that {target} leaves to the client: {left}.", err=True)
        raise SystemExit(1)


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
    from jsonrail_schema._for_sdk import normalise, to_keywords, walk

    for node in walk(normalise(sent)):
        if keywords := [keyword for keyword in to_keywords(node, id) if keyword != "$ref"]:
            yield node.pointer, keywords
