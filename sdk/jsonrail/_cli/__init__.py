"""The `jsonrail` command."""

from __future__ import annotations

from typing import Any

import click

from jsonrail._cli._ask import ask
from jsonrail._cli._batch import batch
from jsonrail._cli._check import check
from jsonrail._cli._eval import evaluate
from jsonrail._cli._probe import probe
from jsonrail._cli._schema import schema
from jsonrail._cli._terminal import described
from jsonrail._printable import printable
from jsonrail_schema import JsonrailError


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits quietly when the reader of a pipe has gone.
        except (JsonrailError, OSError) as error:
            click.echo(printable(described(error)), err=True)
            ctx.exit(1)


@click.group(
    cls=_Group,
    commands=[ask, batch, check, evaluate, probe, schema],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="jsonrail")
def main() -> None:
    """Get typed JSON out of language models."""
