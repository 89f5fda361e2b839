"""The modes in which an output can be asked for, from the most constrained to the least.

For a JSON output they are "full", "structure", "json" and "prompt". A call starts with the first one that its backend
takes, and steps down when the backend refuses or ignores it. The mode "grammar" stands beside these: it is used only
for a retry that needs more than the server's own reading of the schema.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from jsonrail._outputs._kinds import CompiledOutput, JsonOutput, TaggedOutput, TextOutput
from jsonrail._outputs._output import compile_json
from jsonrail._types._outputs import Choice, Grammar, Regex, Tagged
from jsonrail._types._result import ModeName
from jsonrail.backends._base import Constraint, JsonObject, JsonSchema, Profile, ToolDefinition
from jsonrail_schema import Plan, SchemaError, estimate_cost, simplify, to_gbnf, to_regex
from jsonrail_schema._for_sdk import tags_to_gbnf

#: `simplify` has a cache too, but must copy and hash the schema to use it.
_rewrites: WeakKeyDictionary[JsonOutput, dict[Hashable, tuple[JsonSchema, Plan]]] = WeakKeyDictionary()
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]")
#: The flags by which a regex says what its classes hold.
_CHOOSES_SCRIPTS = re.compile(r"\(\?[a-z]*[au]")


@dataclass(frozen=True)
class Mode:
    """One way to ask: what the server enforces, and how to read what comes back."""

    name: ModeName
    #: What the reply is checked against: the caller's output, or the JSON Schema that stands in for it.
    compiled: CompiledOutput
    constraint: Constraint | None = None
    #: The reply has this plan's shape. A `Tagged` has one plan for each tag.
    plan: Plan | tuple[Plan, ...] | None = None
    #: The tools that are sent in the server's own way. They have one plan each.
    tools: tuple[ToolDefinition, ...] = ()

    @property
    def asks_anything(self) -> bool:
        """Whether the request has something that a server could refuse, and a lower mode could do without."""
        return self.constraint is not None or bool(self.tools)

    @property
    def is_enforced(self) -> bool:
        """Whether the reply is written under a grammar."""
        return self.constraint is not None or any(tool.strict for tool in self.tools)

    @cached_property
    def fingerprint(self) -> bytes:
        """Identifies the constraint, so that an endpoint can remember it in little memory."""
        return hashlib.sha256(repr((self.constraint, self.tools)).encode()).digest()


def modes(compiled: CompiledOutput, profile: Profile) -> Iterator[Mode]:
    """Yield the modes lazily, since most calls need only the first. The last one has no constraint."""
    match compiled:
        case JsonOutput():
            yield from _schema_modes(compiled, profile)
            if JsonObject in profile.takes and _is_object(compiled.schema):
                yield Mode("json", compiled, JsonObject())
        case TaggedOutput() if Tagged in profile.takes:
            yield from and_as_grammar(_tagged_mode(compiled, profile), profile)
        case TextOutput(output=output) if type(output) in profile.takes:
            yield Mode("full", compiled, output)
        case TextOutput(output=Choice(options)):
            yield from _schema_modes(compile_json({"type": "string", "enum": list(options)}, "the choice"), profile)
    yield Mode("prompt", compiled)


def schema_mode(compiled: JsonOutput, profile: Profile, *, structure_only: bool = False) -> Mode:
    """Rewrite a JSON output's schema for the backend."""
    rewrites = _rewrites.setdefault(compiled, {})
    key = (profile.target, structure_only)
    if key not in rewrites:
        plan = simplify(compiled.schema, profile.target, structure_only=structure_only)
        rewrites[key] = JsonSchema(plan.schema), plan
    return Mode("structure" if structure_only else "full", compiled, *rewrites[key])


def and_as_grammar(mode: Mode, profile: Profile) -> Iterator[Mode]:
    """Yield a mode whose constraint is a `Tagged`, and then the same as a grammar.

    With llguidance as their back end, vLLM and SGLang refuse structural tags, but take the same thing in GBNF.
    """
    yield mode
    tagged = mode.constraint
    if not isinstance(tagged, Tagged) or Grammar not in profile.takes or not profile.unbounded_padding:
        return
    tags = [(tag.begin, tag.schema, tag.end) for tag in tagged.tags]
    try:
        text = tags_to_gbnf(tags, tagged.triggers, tagged.at_least_one, tagged.stop_after_first)
    except SchemaError:
        return  # The schemas are too large to be written in that way.
    yield replace(mode, name="grammar", constraint=Grammar(text, "gbnf"))


def with_letters_of(prompt: Sequence[str], mode: Mode) -> Mode:
    r"""Add the prompt's letters to the `\w` of a regex. Most servers get it as ASCII, and would respell "Müller"."""
    if not isinstance(mode.constraint, Regex) or "\\w" not in mode.constraint.pattern:
        return mode
    letters = "".join(sorted(char for char in set("".join(prompt)) if char.isalnum() and not char.isascii()))
    if not letters or _CHOOSES_SCRIPTS.search(mode.constraint.pattern):
        return mode

    def widen(part: re.Match[str]) -> str:
        if part[0] == "\\w":
            return f"[\\w{letters}]"
        return re.sub(r"\\.", lambda escape: escape[0] + letters * (escape[0] == "\\w"), part[0])

    return replace(mode, constraint=Regex(_ESCAPE_OR_CLASS.sub(widen, mode.constraint.pattern)))


def with_fixed_separators(mode: Mode, profile: Profile) -> Mode | None:
    """Turn the mode's schema into a grammar or regex, which leaves no room for endless whitespace or digits."""
    if not isinstance(mode.constraint, JsonSchema):
        return None
    return _grammar_mode(mode, mode.constraint.schema, profile)


def with_withheld_constraints(mode: Mode, profile: Profile, broken_keyword: str | None) -> Mode | None:
    """Make a grammar or regex that carries the constraints which the server's own schema compiler cannot be given.

    Returns `None` unless the broken keyword is one of them, and the grammar would enforce more than the schema did.
    """
    if not (isinstance(mode.constraint, JsonSchema) and isinstance(mode.plan, Plan)):
        return None
    if not any(change.kind == "client" and change.keyword == broken_keyword for change in mode.plan.changes):
        return None
    stricter = _grammar_mode(mode, mode.plan.schema_with_all_constraints(), profile)
    return None if stricter == with_fixed_separators(mode, profile) else stricter


def _grammar_mode(mode: Mode, schema: Mapping[str, Any], profile: Profile) -> Mode | None:
    if not profile.unbounded_padding:
        # The backend makes as tight a grammar of the schema itself.
        return None
    try:
        if Grammar in profile.takes:
            return replace(mode, name="grammar", constraint=Grammar(to_gbnf(schema), "gbnf"))
        if Regex in profile.takes:
            pattern = to_regex(schema)
            if estimate_cost(pattern).quick:
                return replace(mode, name="grammar", constraint=Regex(pattern))
    except SchemaError:
        pass  # The schema is too large to be written in that way.
    return None


def _schema_modes(compiled: JsonOutput, profile: Profile) -> Iterator[Mode]:
    # Rewriting also finds schemas that nothing satisfies, so it runs even when its result cannot be sent.
    full = schema_mode(compiled, profile)
    if JsonSchema not in profile.takes:
        return
    yield full
    structure = schema_mode(compiled, profile, structure_only=True)
    if structure.constraint != full.constraint:
        yield structure


def _tagged_mode(compiled: TaggedOutput, profile: Profile) -> Mode:
    output = compiled.output
    plans = tuple(simplify(span.schema, profile.target) for span in compiled.spans)
    tags = [replace(tag, schema=plan.schema) for tag, plan in zip(output.tags, plans, strict=True)]
    constraint = Tagged(
        *tags, triggers=output.triggers, at_least_one=output.at_least_one, stop_after_first=output.stop_after_first
    )
    return Mode("full", compiled, constraint, plans)


def _is_object(schema: Mapping[str, Any]) -> bool:
    if "type" in schema:
        return bool(schema["type"] == "object")
    return "properties" in schema
