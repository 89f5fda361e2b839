"""Describes the output in the prompt, since a grammar alone does not tell the model what its fields mean."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import lru_cache

from jsonrail._calls._modes import Mode
from jsonrail._calls.prompting._messages import SYSTEM_ROLES, texts, with_text
from jsonrail._types._outputs import Choice, Grammar, Regex, Tagged
from jsonrail._types._prompts import Message
from jsonrail_schema import Plan
from jsonrail_schema._for_sdk import sketch


def instructed(messages: Sequence[Message], mode: Mode) -> list[Message]:
    """Return the messages with the output's description added, as a rule to the system message."""
    description = describe(mode)
    ends_with_user = bool(messages) and messages[-1].get("role") == "user"
    if mode.name in ("json", "prompt") and ends_with_user and not _has_json_answer(messages):
        # With no grammar or example to guide them, small models follow only what they have just read.
        return [*messages[:-1], with_text(messages[-1], description)]
    return with_instruction(messages, description)


def with_instruction(messages: Sequence[Message], description: str) -> list[Message]:
    """Return the messages with text added to the system message."""
    if messages and messages[0].get("role") in SYSTEM_ROLES:
        # Many templates take only one system message.
        return [with_text(messages[0], description), *messages[1:]]
    return [{"role": "system", "content": description}, *messages]


def describe(mode: Mode) -> str:
    """Say what the reply must look like in this mode."""
    match mode.compiled.output:
        case Regex(pattern):
            return f"Reply with only text that matches this regular expression:\n{pattern}"
        case Choice(options):
            return "Reply with exactly one of these lines, and nothing else:\n" + "\n".join(options)
        case Grammar(text, syntax):
            return f"Reply with only text that this {syntax.upper()} grammar derives:\n{text}"
        case Tagged() as output:
            return _describe_tags(output, mode)
    schema = mode.plan.schema if isinstance(mode.plan, Plan) else mode.compiled.schema
    return _describe_schema(_compact(schema))


def _has_json_answer(messages: Sequence[Message]) -> bool:
    answers = [message for message in messages if message.get("role") == "assistant"]
    return any(text.lstrip().startswith(("{", "[")) for text in texts(answers))


def _describe_tags(output: Tagged, mode: Mode) -> str:
    schemas: list[object] = [span.schema for span in mode.compiled.spans]
    if isinstance(mode.plan, tuple):
        schemas = [plan.schema for plan in mode.plan]
    verb = "must" if output.at_least_one and len(output.tags) == 1 else "may"
    return "\n".join(
        f"You {verb} write {tag.begin}JSON{tag.end} in your reply, where JSON follows this JSON Schema:\n"
        + _compact(schema)
        for tag, schema in zip(output.tags, schemas, strict=True)
    )


@lru_cache(maxsize=256)
def _describe_schema(schema_text: str) -> str:
    drawn = sketch(json.loads(schema_text))
    if drawn:
        return f"Reply with only JSON of this form:\n{drawn}"
    return f"Reply with only a JSON value that follows this JSON Schema:\n{schema_text}"


def _compact(schema: object) -> str:
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":"), default=float)
