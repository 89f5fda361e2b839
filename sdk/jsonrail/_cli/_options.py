"""The groups of flags that several commands share."""

from __future__ import annotations

import codecs
import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack, cast, get_args

import click

from jsonrail._cli._files import load_output, read_text
from jsonrail._client._async import Client
from jsonrail._printable import printable
from jsonrail._types._calibration import Calibration
from jsonrail._types._errors import ConfigError
from jsonrail._types._options import Options, ReasoningEffort, Timeouts
from jsonrail._types._outputs import Choice, Grammar, Regex
from jsonrail.backends._base import Backend
from jsonrail.backends._local import Local
from jsonrail.backends._protocols import DialectName
from jsonrail.backends._remote import DIALECTS, Remote

Command = Callable[..., None]

#: How many of the labelled inputs each prompt is shown, and the precision that a threshold promises, by default.
EXAMPLES = 2
PRECISION = 0.95

_DEFAULT = Timeouts()
_FLAGS_NAMED_AS_OPTIONS = (
    "system",
    "coerce",
    "temperature",
    "seed",
    "max_tokens",
    "max_attempts",
    "part_tokens",
    "reasoning",
    "extra_body",
)
_MODEL_HELP = '"openai:gpt-5.4-mini", a name at --base-url, or a hub id or folder to run here.'
api_key_flag = click.option(
    "--api-key", envvar="JSONRAIL_API_KEY", show_envvar=True, help="Default: the provider's usual variable."
)
dialect_flag = click.option(
    "--dialect",
    type=click.Choice(["auto", *DIALECTS]),
    default="auto",
    metavar="NAME",
    help="The kind of server, such as vllm or ollama. By default the server is asked.",
)
coerce_flag = click.option("--coerce", is_flag=True, help="Also read JSON of the wrong shape, if one reading fits.")


def output_flags(command: Command) -> Command:
    """Add the flags that say what to produce, and pass `output`."""

    @click.option("--schema", "-s", metavar="FILE|module:Type", help="A JSON Schema file or a Python type.")
    @click.option("--regex", metavar="PATTERN", help="Text that matches a regular expression.")
    @click.option("--choice", multiple=True, metavar="TEXT", help="One of these strings; repeat the flag.")
    @click.option("--grammar", metavar="FILE", help="A Lark grammar, or GBNF if the name ends in .gbnf.")
    @functools.wraps(command)
    def wrapper(
        schema: str | None, regex: str | None, choice: tuple[str, ...], grammar: str | None, **rest: Any
    ) -> None:
        command(output=_output(schema, regex, choice, grammar), **rest)

    return wrapper


def _output(schema: str | None, regex: str | None, choice: tuple[str, ...], grammar: str | None) -> Any:
    given = [flag for flag in (schema, regex, choice or None, grammar) if flag is not None]
    if len(given) != 1:
        raise click.UsageError("Give exactly one of --schema, --regex, --choice and --grammar.")
    if schema is not None:
        return load_output(schema)
    if regex is not None:
        return Regex(regex)
    if grammar is not None:
        return Grammar(read_text(grammar), "gbnf" if grammar.lower().endswith(".gbnf") else "lark")
    return Choice(*choice)


@dataclass(frozen=True)
class Model:
    """Which model to ask, and how."""

    name: str | None
    base_url: str | None
    dialect: str
    api_key: str | None = field(repr=False)
    options: Options
    fallbacks: tuple[str, ...] = ()
    escalate: str | None = None
    rpm: float | None = None
    tpm: float | None = None

    @property
    def needs_evidence(self) -> bool:
        return bool(self.escalate or self.options.get("calibration"))

    async def client(self, **options: Unpack[Options]) -> Client:
        backend = await self._backend()
        backend.rpm, backend.tpm = self.rpm, self.tpm
        if isinstance(backend, Local):
            click.echo(printable(f"Running {backend.model} on this machine. Loading it can take a minute."), err=True)
        fallbacks = [await self._fallback(name)._backend() for name in self.fallbacks]
        if self.escalate:
            options["escalate"] = await self._fallback(self.escalate)._backend()
        return Client(backend, *fallbacks, **(self.options | options))

    def for_each(self, names: Sequence[str]) -> list[Model]:
        """Return a model with these flags for each name. The address and the key go to only one kind of server.

        That is the server of the names without a prefix, or else of the first name that is not local.
        """
        models = [replace(self, name=name) for name in dict.fromkeys(names)]
        dialects = [model._dialect_and_name()[0] for model in models]
        local = {"local"} if self.base_url else {"local", "auto"}
        remote = [dialect for dialect in dialects if dialect not in local]
        if not remote:
            return models
        addressed = self.dialect if self.dialect in remote else remote[0]
        return [
            model if dialect == addressed else replace(model, base_url=None, api_key=None)
            for model, dialect in zip(models, dialects, strict=True)
        ]

    def _fallback(self, name: str) -> Model:
        """Another model that says where it runs has nothing of this model's address or key. Any other is beside it."""
        beside = replace(self, name=name, dialect=self._dialect_and_name()[0])
        if beside._dialect_and_name()[1] == name:
            return beside
        return replace(beside, base_url=None, api_key=None)

    def _dialect_and_name(self) -> tuple[str, str | None]:
        """Split a name such as "ollama:llama3.2". A colon alone proves nothing, since model names can hold one."""
        prefix, colon, rest = (self.name or "").partition(":")
        if colon and prefix.lower() in (*DIALECTS, "local"):
            return prefix.lower(), rest
        return self.dialect, self.name

    async def _backend(self) -> Backend:
        dialect, name = self._dialect_and_name()
        if dialect == "local" and self.base_url:
            raise click.UsageError("A local model takes no --base-url.")
        if dialect == "local" or (dialect == "auto" and not self.base_url):
            return Local(name) if name else Local()
        connect = functools.partial(
            Remote, base_url=self.base_url, api_key=self.api_key, dialect=cast("DialectName", dialect)
        )
        return connect(name or await _only_model(connect("unknown")))


async def _only_model(remote: Remote) -> str:
    """Return the model of a server that has just one."""
    try:
        models = (await remote.identify()).models
    finally:
        await remote.aclose()
    if len(models) != 1:
        listed = f"It serves {', '.join(models[:10])}." if models else "It does not list its models."
        raise ConfigError(
            "No model was named, and the server does not have exactly one.", hint=f"{listed} Name one with --model."
        )
    return models[0]


def _json_object(context: click.Context, flag: click.Parameter, text: str | None) -> dict[str, Any]:
    try:
        fields = json.loads(text or "{}")
    except ValueError as error:
        raise click.BadParameter(f"It is not JSON: {error}.") from error
    if not isinstance(fields, dict):
        raise click.BadParameter("""It must be a JSON object, such as '{"top_k": 20}'.""")
    return fields


def _known_encoding(context: click.Context, flag: click.Parameter, name: str) -> str:
    try:
        is_utf8 = codecs.lookup(name).name == "utf-8"
    except LookupError as error:
        raise click.BadParameter(f"There is no encoding {name!r}.") from error
    return "utf-8-sig" if is_utf8 else name


template_flag = click.option(
    "--template", metavar="TEXT", help='Makes each prompt from columns, as in "Summarise {body}".'
)
encoding_flag = click.option(
    "--encoding", default="utf-8", callback=_known_encoding, help="Of a CSV, JSON or text file."
)
concurrency_flag = click.option(
    "--concurrency", type=click.IntRange(min=1), default=16, show_default=True, help="The most calls that run at once."
)
samples_flag = click.option(
    "--samples", type=click.IntRange(min=1), default=1, help="Replies to compare for each input, for its confidence."
)
labels_flag = click.option(
    "--labels",
    "label_paths",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The file that the review page saves, or a corrected --csv table; repeatable.",
)
examples_flag = click.option(
    "--examples",
    "example_count",
    type=click.IntRange(min=0),
    metavar="K",
    help=f"Show the model the K labelled inputs that are most like each.  [default: {EXAMPLES} with --labels]",
)


class Share(click.ParamType[float]):
    name = "share"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        """Read 0.95 or 95%."""
        text = str(value).strip()
        try:
            share = float(text[:-1] + "e-2") if text.endswith("%") else float(text)
        except ValueError:
            share = 0
        if not 0 < share <= 1:
            self.fail(f"{value!r} is not a share above 0 and at most 1. Write 0.95 or 95%.", param, ctx)
        return share


def model_flags(command: Command) -> Command:
    """Add the flags that say which model to ask, and pass `model`."""

    @click.option("--model", "-m", "name", help=_MODEL_HELP)
    @_shared_model_flags
    @functools.wraps(command)
    def wrapper(name: str | None, model: Model, **rest: Any) -> None:
        command(model=replace(model, name=name), **rest)

    return wrapper


def several_model_flags(command: Command) -> Command:
    """Like `model_flags`, but --model can be repeated, and it passes `models`."""

    @click.option("--model", "-m", "names", multiple=True, help=f"{_MODEL_HELP} Repeat the flag to compare models.")
    @_shared_model_flags
    @functools.wraps(command)
    def wrapper(names: tuple[str, ...], model: Model, **rest: Any) -> None:
        command(models=model.for_each(names) if names else [model], **rest)

    return wrapper


def _shared_model_flags(command: Command) -> Command:
    """Add all the flags of a model but its name, and pass a `model` without one."""

    @click.option("--base-url", metavar="URL", help="A server, such as http://127.0.0.1:8000/v1.")
    @dialect_flag
    @api_key_flag
    @click.option(
        "--fallback", multiple=True, metavar="MODEL", help="A model to ask if the one before fails; repeatable."
    )
    @click.option("--escalate", metavar="MODEL", help="A model to ask if an answer has a doubtful value.")
    @click.option("--calibration", metavar="FILE", help="What `eval` saved for this model.")
    @click.option("--rpm", type=click.FloatRange(min=0, min_open=True), help="The model's limit of requests a minute.")
    @click.option("--tpm", type=click.FloatRange(min=0, min_open=True), help="The model's limit of tokens a minute.")
    @click.option("--system", metavar="TEXT", help="A system message.")
    @coerce_flag
    @click.option("--temperature", type=float)
    @click.option("--seed", type=int)
    @click.option("--reasoning", type=click.Choice(get_args(ReasoningEffort)))
    @click.option("--extra-body", metavar="JSON", callback=_json_object, help="Fields to add to each request.")
    @click.option("--max-tokens", type=int, help="The most tokens in a reply.")
    @click.option("--part-tokens", type=int, help="The size of a document's parts. By default, what the model takes.")
    @click.option("--max-attempts", type=int, default=3, show_default=True, help="The most requests for one call.")
    @click.option(
        "--first-token-timeout", type=float, default=_DEFAULT.first_token, show_default=True, help="In seconds."
    )
    @click.option("--stall-timeout", type=float, default=_DEFAULT.between_tokens, show_default=True, help="In seconds.")
    @click.option("--timeout", type=float, default=_DEFAULT.total, show_default=True, help="Seconds for a whole call.")
    @click.option(
        "--outage-timeout",
        type=float,
        default=_DEFAULT.no_progress,
        show_default=True,
        help="Seconds for which bulk work waits for a server that answers nothing.",
    )
    @functools.wraps(command)
    def wrapper(**flags: Any) -> None:
        timeouts = Timeouts(
            first_token=flags.pop("first_token_timeout"),
            between_tokens=flags.pop("stall_timeout"),
            total=flags.pop("timeout"),
            no_progress=flags.pop("outage_timeout"),
        )
        options = {name: flags.pop(name) for name in _FLAGS_NAMED_AS_OPTIONS}
        if path := flags.pop("calibration"):
            options["calibration"] = Calibration.load(path)
        model = Model(
            name=None,
            base_url=flags.pop("base_url"),
            dialect=flags.pop("dialect"),
            api_key=flags.pop("api_key"),
            options=Options(timeouts=timeouts) | cast(Options, options),
            fallbacks=flags.pop("fallback"),
            escalate=flags.pop("escalate"),
            rpm=flags.pop("rpm"),
            tpm=flags.pop("tpm"),
        )
        command(model=model, **flags)

    return wrapper
