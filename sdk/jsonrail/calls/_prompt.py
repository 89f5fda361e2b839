"""The messages of a request: the caller's, what the output must look like, and what was wrong last time."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from jsonrail._compiling._output import CompiledOutput
from jsonrail._types._errors import ConfigError, OutputError
from jsonrail._types._outputs import Choice, Grammar, Regex, Tagged
from jsonrail.backends._base import Message
from jsonrail.calls._modes import Mode

if TYPE_CHECKING:
    from jsonrail_schema import Plan

Prompt = str | Sequence[Message]

# Enough of a failed reply to show the model its mistake, without doubling the size of a long request.
_QUOTED_CHARACTERS = 4000


@dataclass(frozen=True)
class Correction:
    """A failed reply, to be shown to the model with its fault."""

    reply: str
    error: OutputError
    #: The model looped, or gave the same reply twice.
    stuck: bool = False

    def messages(self) -> list[Message]:
        reply = self.reply.strip()
        if len(reply) > _QUOTED_CHARACTERS:
            reply = f"{reply[: _QUOTED_CHARACTERS // 2]}[...]{reply[-_QUOTED_CHARACTERS // 2 :]}"
        where = f" (at {self.error.pointer})" if self.error.pointer else ""
        complaint = f"That reply was rejected{where}: {self.error.message}\nWrite the whole reply again, corrected."
        # Servers refuse an empty turn, and some templates refuse two user turns in a row.
        return [{"role": "assistant", "content": reply or "(omitted)"}, {"role": "user", "content": complaint}]


def to_messages(prompt: Prompt) -> list[Message]:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if isinstance(prompt, Sequence) and prompt and all(isinstance(m, Mapping) and "role" in m for m in prompt):
        return [*prompt]
    raise ConfigError(
        "The prompt is neither a string nor a list of messages.",
        hint='Pass text, or a non-empty list such as [{"role": "user", "content": "..."}].',
    )


def texts(value: Any) -> Iterator[str]:
    """The text in messages or their content parts."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for key in ("content", "text", "output"):
            yield from texts(value.get(key))
    elif isinstance(value, Sequence):
        for member in value:
            yield from texts(member)


def instructed(messages: Sequence[Message], mode: Mode) -> list[Message]:
    """The messages with the output described: a grammar alone does not tell the model what its fields mean."""
    told, words = list(messages), describe(mode)
    if mode.name in ("json", "prompt") and told and told[-1].get("role") == "user" and not _has_example(told):
        # With no grammar or example behind them, small models follow only what they have just read.
        told[-1] = _extended(told[-1], words)
    elif told and told[0].get("role") in ("system", "developer"):
        # Many templates take only one system message.
        told[0] = _extended(told[0], words)
    else:
        told.insert(0, {"role": "system", "content": words})
    return told


def _has_example(messages: Sequence[Message]) -> bool:
    answers = [message for message in messages if message.get("role") == "assistant"]
    return any(text.lstrip().startswith(("{", "[")) for text in texts(answers))


def _extended(message: Message, text: str) -> Message:
    content = message.get("content") or ""
    if isinstance(content, str):
        return {**message, "content": f"{content}\n\n{text}" if content else text}
    return {**message, "content": [*content, {"type": "text", "text": text}]}


def describe(mode: Mode) -> str:
    match mode.compiled.output:
        case Regex(pattern):
            return f"Reply with only text that matches this regular expression:\n{pattern}"
        case Choice(options):
            return "Reply with exactly one of these lines, and nothing else:\n" + "\n".join(options)
        case Grammar(text, syntax):
            return f"Reply with only text that this {syntax.upper()} grammar derives:\n{text}"
        case Tagged() as output:
            sources: Sequence[Plan | CompiledOutput] = (
                mode.plan if isinstance(mode.plan, tuple) else mode.compiled.spans
            )
            return "\n".join(
                f"You {'must' if output.at_least_one and len(sources) == 1 else 'may'} write {tag.begin}JSON{tag.end} "
                f"in your reply, where JSON follows this JSON Schema:\n{_compact(source.schema)}"
                for tag, source in zip(output.tags, sources, strict=True)
            )
    schema = mode.compiled.schema if mode.plan is None or isinstance(mode.plan, tuple) else mode.plan.schema
    return _describe_schema(_compact(schema))


@lru_cache(maxsize=256)
def _describe_schema(text: str) -> str:
    from jsonrail_schema._for_sdk import sketch

    if drawn := sketch(json.loads(text)):
        return f"Reply with only JSON of this form:\n{drawn}"
    return f"Reply with only a JSON value that follows this JSON Schema:\n{text}"


def _compact(schema: object) -> str:
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":"), default=float)
