"""A grammar for free text with tagged JSON in it, for servers that do not take xgrammar's structural tags.

Text is free until it spells a *trigger*, and must then go on as one of the tags that begin with that trigger. The
grammar writes out the Aho-Corasick automaton that watches for the triggers: each proper prefix of a trigger has a rule,
for the rest of a text that has just ended in that prefix. With the trigger `<n`, the rule for "" goes to the rule for
"<" after a `<`, and that rule goes on with the rest of a tag after an `n`.
"""

from __future__ import annotations

from collections.abc import Sequence

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.flattening._flatten import flatten
from jsonrail_schema.grammars._expr import EMPTY, ROOT, Expr, Ref, Rules, alt, literal, one_of, seq
from jsonrail_schema.grammars._gbnf_printer import print_gbnf
from jsonrail_schema.grammars._json_rules import GRAMMAR_INTERSECTIONS, GRAMMAR_MAX_COUNT, JsonRules, Whitespace
from jsonrail_schema.grammars._rules import reduced
from jsonrail_schema.reading._node import Schema


def tags_to_gbnf(
    tags: Sequence[tuple[str, Schema, str]],
    triggers: Sequence[str],
    at_least_one: bool = False,
    stop_after_first: bool = False,
    *,
    whitespace: Whitespace = "space",
) -> str:
    """A grammar for free text in which each trigger starts one of the `(begin, schema, end)` tags.

    As in xgrammar, `at_least_one` makes the text start with a tag.
    """
    if not all(triggers):
        raise SchemaError("A trigger is empty.", hint="A trigger is a prefix of a tag's begin.")
    json_rules = JsonRules(whitespace, GRAMMAR_MAX_COUNT, GRAMMAR_INTERSECTIONS)
    after_tag = EMPTY if stop_after_first else _text_after("")
    continuations = [
        (begin, seq(json_rules.document(flatten(schema)), literal(end), after_tag)) for begin, schema, end in tags
    ]
    free_text = _FreeText(triggers, continuations)
    root = free_text.rest_of_tag("") if at_least_one else _text_after("")
    return print_gbnf(reduced({ROOT: root} | free_text.rules() | json_rules.rules))


def _text_after(prefix: str) -> Ref:
    """The rule for what may follow free text that ends in this prefix of a trigger."""
    return Ref(f"text {prefix}.")


class _FreeText:
    def __init__(self, triggers: Sequence[str], continuations: list[tuple[str, Expr]]) -> None:
        self._triggers = triggers
        #: The begin of each tag, with all that follows it.
        self._continuations = continuations
        self._prefixes = dict.fromkeys(["", *(trigger[:end] for trigger in triggers for end in range(len(trigger)))])
        self._alphabet = sorted(set("".join(triggers)))

    def rules(self) -> Rules:
        return {_text_after(prefix).name: self._rule_body(prefix) for prefix in self._prefixes}

    def rest_of_tag(self, trigger: str) -> Expr:
        """What may follow a trigger."""
        options = [
            seq(literal(begin.removeprefix(trigger)), continuation)
            for begin, continuation in self._continuations
            if begin.startswith(trigger)
        ]
        return alt(*options)

    def _rule_body(self, prefix: str) -> Expr:
        transitions: dict[str, Expr] = {}
        for character in self._alphabet:
            text = prefix + character
            completed = [trigger for trigger in self._triggers if text.endswith(trigger)]
            if completed:
                transitions[character] = alt(*map(self.rest_of_tag, completed))
            elif next_prefix := self._longest_prefix_at_end(text):
                transitions[character] = _text_after(next_prefix)
        options = [seq(one_of(character), rest) for character, rest in transitions.items()]
        any_other_character = seq(~one_of("".join(transitions)), _text_after(""))
        return alt(EMPTY, *options, any_other_character)

    def _longest_prefix_at_end(self, text: str) -> str:
        while text not in self._prefixes:
            text = text[1:]
        return text
