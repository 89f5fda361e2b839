"""The request fields in which each server takes each kind of constraint. A kind that is missing, it cannot enforce."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from jsonrail._types._outputs import Choice, Grammar, Regex, Tagged
from jsonrail.backends._base import Constraint, JsonObject, JsonSchema
from jsonrail_schema._for_sdk import (
    check_regex,
    choice_to_gbnf,
    choice_to_regex,
    lark_to_gbnf,
    portable_gbnf,
    portable_regex,
    regex_to_gbnf,
    tags_to_gbnf,
)

Fields = dict[str, Any]
Spellings = Mapping[type[Constraint], Callable[[Any], Fields]]


def _openai_schema(constraint: JsonSchema) -> Fields:
    # Without `strict`, OpenAI and SGLang take the schema as mere advice.
    named = {"name": "output", "strict": True, "schema": constraint.schema}
    return {"response_format": {"type": "json_schema", "json_schema": named}}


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
    """The older form, which every release reads, unless only the newer can say what is wanted."""
    if not (tagged.at_least_one or tagged.stop_after_first):
        structures = [{"begin": tag.begin, "schema": tag.schema, "end": tag.end} for tag in tagged.tags]
        return {"response_format": {"type": "structural_tag", "structures": structures, "triggers": tagged.triggers}}
    form = {
        "type": "triggered_tags",
        "triggers": tagged.triggers,
        "tags": [
            {"type": "tag", "begin": t.begin, "content": {"type": "json_schema", "json_schema": t.schema}, "end": t.end}
            for t in tagged.tags
        ],
        "at_least_one": tagged.at_least_one,
        "stop_after_first": tagged.stop_after_first,
    }
    return {"response_format": {"type": "structural_tag", "format": form}}


OPENAI: Spellings = {
    JsonSchema: _openai_schema,
    JsonObject: lambda _: {"response_format": {"type": "json_object"}},
}
VLLM: Spellings = {
    **OPENAI,
    Regex: lambda regex: {"structured_outputs": {"regex": _regex(regex)}},
    Choice: lambda choice: {"structured_outputs": {"choice": choice.options}},
    Grammar: lambda grammar: {"structured_outputs": {"grammar": _gbnf(grammar)}},
    Tagged: _structural_tag,
}
VLLM_GUIDED: Spellings = {
    **VLLM,
    JsonSchema: lambda constraint: {"guided_json": constraint.schema},
    Regex: lambda regex: {"guided_regex": _regex(regex)},
    Choice: lambda choice: {"guided_choice": choice.options},
    Grammar: lambda grammar: {"guided_grammar": _gbnf(grammar)},
}
SGLANG: Spellings = {
    **OPENAI,
    Regex: lambda regex: {"regex": _regex(regex)},
    Choice: lambda choice: {"regex": choice_to_regex(choice.options)},
    Grammar: lambda grammar: {"ebnf": _gbnf(grammar)},
    Tagged: _structural_tag,
}
TGI: Spellings = {
    JsonSchema: lambda constraint: {"response_format": {"type": "json", "value": constraint.schema}},
    Regex: lambda regex: {"response_format": {"type": "regex", "value": _regex(regex)}},
    Choice: lambda choice: {"response_format": {"type": "regex", "value": choice_to_regex(choice.options)}},
}
LLAMACPP: Spellings = {
    **OPENAI,
    Regex: lambda regex: {"grammar": _regex_as_gbnf(regex)},
    Choice: lambda choice: {"grammar": choice_to_gbnf(choice.options)},
    Grammar: lambda grammar: {"grammar": _gbnf(grammar)},
    Tagged: lambda tagged: {"grammar": _tags_as_gbnf(tagged)},
}
OLLAMA: Spellings = {
    JsonSchema: lambda constraint: {"format": constraint.schema},
    JsonObject: lambda _: {"format": "json"},
}
ANTHROPIC: Spellings = {
    JsonSchema: lambda constraint: {"output_config": {"format": {"type": "json_schema", "schema": constraint.schema}}},
}
