"""`jsonrail probe`: what a server is, and what it really does with a schema."""

from __future__ import annotations

import json
from contextlib import aclosing, suppress
from typing import Any

import anyio
import click

from jsonrail._cli._options import api_key_flag, dialect_flag
from jsonrail._client._async import Client
from jsonrail._printable import printable
from jsonrail._types._errors import ConfigError, ConstraintIgnored, ConstraintRefused, OutputError
from jsonrail._types._options import Timeouts
from jsonrail._types._result import Attempt
from jsonrail.backends._protocols import DialectName
from jsonrail.backends._remote import Remote

# The prompt asks for something else and never shows the schema, so only a grammar can produce this value.
_PROMPT = "Say hello in one short sentence."
_SCHEMA = {
    "type": "object",
    "properties": {"probe_q7": {"type": "string", "enum": ["zx-41"]}},
    "required": ["probe_q7"],
    "additionalProperties": False,
}


@click.command()
@click.argument("url")
@click.option("--model", "-m", help="Default: the first that the server lists.")
@dialect_flag
@api_key_flag
@click.option("--timeout", type=float, default=120, show_default=True, help="Seconds for the test request.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def probe(
    url: str, model: str | None, dialect: DialectName, api_key: str | None, timeout: float, as_json: bool
) -> None:
    """Say which server is at URL, whether it really enforces a schema, and its time to first token."""
    report = anyio.run(_examine, url, model, dialect, api_key, timeout)
    first_token = "none came" if report["first_token"] is None else f"{report['first_token']:.3f} s"
    lines = [
        f"Server:       {report['dialect']} {report['version'] or ''}".rstrip(),
        f"Models:       {', '.join(report['models']) or 'not listed'}",
        f"Asked:        {report['model']}",
        f"JSON Schema:  {report['schema']}",
        f"First token:  {first_token}",
    ]
    click.echo(json.dumps(report) if as_json else printable("\n".join(lines)))


async def _examine(
    url: str, model: str | None, dialect: DialectName, api_key: str | None, timeout: float
) -> dict[str, Any]:
    async with aclosing(Remote(model or "unknown", base_url=url, api_key=api_key, dialect=dialect)) as remote:
        identity = await remote.identify()
    model = model or next(iter(identity.models), None)
    if model is None:
        raise ConfigError("The server lists no models.", hint="Name one with --model, and check the URL and the key.")
    attempts: list[Attempt] = []
    remote = Remote(model, base_url=url, api_key=api_key, dialect=dialect)
    async with Client(remote, timeouts=Timeouts(timeout, timeout, timeout), on_attempt=attempts.append) as client:
        await remote.identify()
        # The first attempt tells what happened.
        with suppress(OutputError):
            await client.generate(
                _PROMPT, _SCHEMA, schema_in_prompt=False, repair=False, max_attempts=1, max_tokens=2048
            )
    return {
        "dialect": identity.dialect,
        "version": identity.version,
        "models": list(identity.models),
        "model": model,
        "schema": _verdict(attempts[0]),
        "first_token": attempts[-1].timings.first_token,
    }


def _verdict(attempt: Attempt) -> str:
    if attempt.mode != "full":
        return "not supported"
    match attempt.error:
        case None:
            return "enforced"
        case ConstraintRefused():
            return "refused"
        case ConstraintIgnored():
            return "ignored"
    return f"unknown ({type(attempt.error).__name__})"
