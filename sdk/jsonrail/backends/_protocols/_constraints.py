"""The request fields in which each server takes each kind of constraint.

A server cannot enforce a kind that is missing from its table.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from jsonrail._types._outputs import Choice, Grammar, Regex, Tag, Tagged
from jsonrail.backends._base import Constraint, JsonObject, JsonSchema
from jsonrail.backends._protocols._fields import Fields
from jsonrail_schema._for_sdk import (
    check_regex,
    choice_to_gbnf,
    choice_to_regex,
    dumps,
    lark_to_gbnf,
    portable_gbnf,
    portable_regex,
    regex_to_gbnf,
    tags_to_gbnf,
)

#: For each kind of constraint, the function that writes its request fields.
ConstraintWriters = Mapping[type[Constraint], Callable[[Any], Fields]]


def _named_schema(constraint: JsonSchema) -> Fields:
    # Without `strict`, OpenAI and SGLang take the schema as mere advice.
    return {"name": "output", "strict": True, "schema": constraint.schema}


def _openai_schema(constraint: JsonSchema) -> Fields:
    return {"response_format": {"type": "json_schema", "json_schema": _named_schema(constraint)}}


def _bedrock_schema(constraint: JsonSchema) -> Fields:
    named = {"name": "output", "schema": dumps(constraint.schema)}
    return {"outputConfig": {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": named}}}}


def _regex(regex: Regex) -> str:
    check_regex(regex.pattern)
    return portable_regex(regex.pattern)


def _regex_as_gbnf(regex: Regex) -> str:
    check_regex(regex.pattern)
    return regex_to_gbnf(regex.pattern)


def _gbnf(grammar: Grammar) -> str:
    """vLLM takes Lark too, but its converter knows no regexes, imports or ignored terminals."""
    return portable_gbnf(grammar.text) if grammar.syntax == "gbnf" else lark_to_gbnf(grammar.text)


def _tags_as_gbnf(tagged: Tagged) -> str:
    return tags_to_gbnf(
        [(tag.begin, tag.schema, tag.end) for tag in tagged.tags],
        tagged.triggers,
        at_least_one=tagged.at_least_one,
        stop_after_first=tagged.stop_after_first,
    )


def _structural_tag(tagged: Tagged) -> Fields:
    """Every release reads the older form of structural tag, but only the newer can demand or limit tags."""
    if not (tagged.at_least_one or tagged.stop_after_first):
        structures = [{"begin": tag.begin, "schema": tag.schema, "end": tag.end} for tag in tagged.tags]
        return {"response_format": {"type": "structural_tag", "structures": structures, "triggers": tagged.triggers}}
    form = {
        "type": "triggered_tags",
        "triggers": tagged.triggers,
        "tags": [_newer_tag(tag) for tag in tagged.tags],
        "at_least_one": tagged.at_least_one,
        "stop_after_first": tagged.stop_after_first,
    }
    return {"response_format": {"type": "structural_tag", "format": form}}


def _newer_tag(tag: Tag) -> Fields:
    content = {"type": "json_schema", "json_schema": tag.schema}
    return {"type": "tag", "begin": tag.begin, "content": content, "end": tag.end}


OPENAI: ConstraintWriters = {
    JsonSchema: _openai_schema,
    JsonObject: lambda _: {"response_format": {"type": "json_object"}},
}
VLLM: ConstraintWriters = {
    **OPENAI,
    Regex: lambda regex: {"structured_outputs": {"regex": _regex(regex)}},
    Choice: lambda choice: {"structured_outputs": {"choice": choice.options}},
    Grammar: lambda grammar: {"structured_outputs": {"grammar": _gbnf(grammar)}},
    Tagged: _structural_tag,
}
VLLM_GUIDED: ConstraintWriters = {
    **VLLM,
    JsonSchema: lambda constraint: {"guided_json": constraint.schema},
    Regex: lambda regex: {"guided_regex": _regex(regex)},
    Choice: lambda choice: {"guided_choice": choice.options},
    Grammar: lambda grammar: {"guided_grammar": _gbnf(grammar)},
}
SGLANG: ConstraintWriters = {
    **OPENAI,
    Regex: lambda regex: {"regex": _regex(regex)},
    Choice: lambda choice: {"regex": choice_to_regex(choice.options)},
    Grammar: lambda grammar: {"ebnf": _gbnf(grammar)},
    Tagged: _structural_tag,
}
TGI: ConstraintWriters = {
    JsonSchema: lambda constraint: {"response_format": {"type": "json", "value": constraint.schema}},
    Regex: lambda regex: {"response_format": {"type": "regex", "value": _regex(regex)}},
    Choice: lambda choice: {"response_format": {"type": "regex", "value": choice_to_regex(choice.options)}},
}
LLAMACPP: ConstraintWriters = {
    **OPENAI,
    Regex: lambda regex: {"grammar": _regex_as_gbnf(regex)},
    Choice: lambda choice: {"grammar": choice_to_gbnf(choice.options)},
    Grammar: lambda grammar: {"grammar": _gbnf(grammar)},
    Tagged: lambda tagged: {"grammar": _tags_as_gbnf(tagged)},
}
JSON_MODE_ONLY: ConstraintWriters = {JsonObject: OPENAI[JsonObject]}
SCHEMA_ONLY: ConstraintWriters = {JsonSchema: _openai_schema}
RESPONSES: ConstraintWriters = {
    JsonSchema: lambda constraint: {"text": {"format": {"type": "json_schema", **_named_schema(constraint)}}},
    JsonObject: lambda _: {"text": {"format": {"type": "json_object"}}},
}
OLLAMA: ConstraintWriters = {
    JsonSchema: lambda constraint: {"format": constraint.schema},
    JsonObject: lambda _: {"format": "json"},
}
ANTHROPIC: ConstraintWriters = {
    JsonSchema: lambda constraint: {"output_config": {"format": {"type": "json_schema", "schema": constraint.schema}}},
}
GEMINI: ConstraintWriters = {
    JsonSchema: lambda constraint: {
        "generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": constraint.schema}
    },
    JsonObject: lambda _: {"generationConfig": {"responseMimeType": "application/json"}},
}
BEDROCK: ConstraintWriters = {JsonSchema: _bedrock_schema}
