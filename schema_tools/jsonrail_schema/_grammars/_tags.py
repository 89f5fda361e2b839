"""A grammar for free text with tagged JSON in it, for servers that do not take xgrammar's structural tags.

Text is free until it spells a *trigger*, and must then go on as one of the tags that begin with that trigger. The
grammar writes out the Aho-Corasick automaton that watches for the triggers, whose states are their proper prefixes.

Most text is *plain*: it starts no trigger. A character that does start one begins a *detour* through the states, which
is over when the text stops looking like a trigger, or when a tag has ended. With the trigger `<n>`, the text
`a <b <n>1</n> <n` is plain text around the detours `<b` and `<n>1</n>`, and then an unfinished detour. So the root is
`plain? (detour plain?)* unfinished?`. One recursive rule for each state would be simpler, but llguidance's parser
gives up on that after a few hundred characters.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from itertools import product

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._flattening._flatten import flatten
from jsonrail_schema._grammars.expressions._expr import (
    EMPTY,
    NEVER,
    ROOT,
    Expr,
    Ref,
    Rules,
    alt,
    literal,
    one_of,
    optional,
    repeat,
    seq,
)
from jsonrail_schema._grammars.expressions._rules import reduced
from jsonrail_schema._grammars.grammar_syntax._gbnf_printer import print_gbnf
from jsonrail_schema._grammars.json_text._rules import GRAMMAR_INTERSECTIONS, GRAMMAR_MAX_COUNT, JsonRules
from jsonrail_schema._reading._node import Schema

_PLAIN = "plain text"


def tags_to_gbnf(
    tags: Sequence[tuple[str, Schema, str]],
    triggers: Sequence[str],
    at_least_one: bool = False,
    stop_after_first: bool = False,
) -> str:
    """A grammar for free text in which each trigger starts one of the `(begin, schema, end)` tags.

    As in xgrammar, `at_least_one` makes the text start with a tag.
    """
    if not all(triggers):
        raise SchemaError("A trigger is empty.", hint="A trigger is a prefix of a tag's begin.")
    json_rules = JsonRules("space", GRAMMAR_MAX_COUNT, GRAMMAR_INTERSECTIONS)
    bodies = [(begin, seq(json_rules.document(flatten(schema)), literal(end))) for begin, schema, end in tags]
    watcher = _TriggerWatcher(triggers, bodies)
    plain = optional(Ref(_PLAIN))
    if stop_after_first:
        ending = alt(watcher.detour("", _Outcome.TAG), watcher.detour("", _Outcome.END_OF_TEXT))
        between = watcher.detour("", _Outcome.NO_TRIGGER)
    else:
        ending = watcher.detour("", _Outcome.END_OF_TEXT)
        between = alt(watcher.detour("", _Outcome.NO_TRIGGER), watcher.detour("", _Outcome.TAG))
    root = seq(plain, repeat(seq(between, plain)), ending)
    if at_least_one:
        root = seq(watcher.rest_of_tag(""), EMPTY if stop_after_first else root)
    return print_gbnf(reduced({ROOT: root} | watcher.rules() | json_rules.rules))


class _Outcome(Enum):
    """How a detour ends. Each state has one rule for each outcome."""

    NO_TRIGGER = "no trigger"
    TAG = "tag"
    END_OF_TEXT = "unfinished"


class _TriggerWatcher:
    def __init__(self, triggers: Sequence[str], bodies: list[tuple[str, Expr]]) -> None:
        self._triggers = triggers
        #: The begin of each tag, with its JSON and its end.
        self._bodies = bodies
        self._prefixes = dict.fromkeys(["", *(trigger[:end] for trigger in triggers for end in range(len(trigger)))])
        self._alphabet = sorted(set("".join(triggers)))

    def rules(self) -> Rules:
        # llguidance makes one lexeme of a rule that calls no other, and is quick inside a lexeme.
        rules = {_PLAIN: repeat(~one_of("".join(trigger[0] for trigger in self._triggers)), 1)}
        for outcome, prefix in product(_Outcome, filter(None, self._prefixes)):
            rules[_rule(prefix, outcome).name] = self.detour(prefix, outcome)
        return rules

    def rest_of_tag(self, trigger: str) -> Expr:
        """What may follow a trigger."""
        options = [
            seq(literal(begin.removeprefix(trigger)), body) for begin, body in self._bodies if begin.startswith(trigger)
        ]
        return alt(*options)

    def detour(self, prefix: str, outcome: _Outcome) -> Expr:
        """The rest of a detour with that outcome, once the text ends in `prefix`. From "", it is the whole detour."""
        options = []
        watched = ""
        for character in self._alphabet:
            text = prefix + character
            if completed := [trigger for trigger in self._triggers if text.endswith(trigger)]:
                rest = alt(*map(self.rest_of_tag, completed)) if outcome is _Outcome.TAG else NEVER
            elif next_prefix := self._longest_prefix_at_end(text):
                rest = _rule(next_prefix, outcome)
            else:
                continue
            watched += character
            options.append(seq(one_of(character), rest))
        if outcome is _Outcome.END_OF_TEXT:
            options.append(EMPTY)
        elif outcome is _Outcome.NO_TRIGGER and prefix:
            options.append(~one_of(watched))
        return alt(*options)

    def _longest_prefix_at_end(self, text: str) -> str:
        while text not in self._prefixes:
            text = text[1:]
        return text


def _rule(prefix: str, outcome: _Outcome) -> Ref:
    # The full stop keeps this name apart from those of the JSON rules, which end in a number.
    return Ref(f"{outcome.value} {prefix}.")
