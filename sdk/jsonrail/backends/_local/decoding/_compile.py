"""Compiles each kind of constraint into an llguidance matcher, by way of llguidance's dialect of Lark."""

from __future__ import annotations

import json
import threading
from collections import OrderedDict
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from llguidance import LLMatcher, LLParserLimits, regex_to_lark

from jsonrail._types._errors import ConstraintRefused
from jsonrail._types._outputs import Choice, Grammar, Regex, Tagged
from jsonrail.backends._base import Constraint, JsonObject, JsonSchema
from jsonrail.backends._local._config import Whitespace
from jsonrail.backends._local.decoding._json_rules import JsonRules, literal, objects_in
from jsonrail.backends._local.decoding._places import Places
from jsonrail.backends._local.decoding._vocabulary import Vocabulary, allows
from jsonrail_schema import JsonrailError, SchemaError
from jsonrail_schema._for_sdk import gbnf_to_lark, lark_to_gbnf, portable_regex

_CACHE_ENTRIES = 64
_CACHE_CHARACTERS = 4_000_000
_MAX_CHARACTERS = 1_000_000
_SMALL_CHARACTERS = 20_000
# llguidance's limits on the work for one mask are what keeps a bad grammar from slowing the decode thread.
_LIMITS = LLParserLimits(verbose_errors=False)
_ANY_TEXT = "/(?s:.*)/"


@dataclass
class CompiledGrammar:
    """A grammar at its start. Requests work on copies of the matcher."""

    matcher: LLMatcher
    vocabulary: Vocabulary
    places: Places
    #: The strings that the constraint's schemas name in an `enum` or a `const`, as they stand between JSON's quotes.
    labels: frozenset[bytes]
    is_small: bool
    #: The constraint of the last request that was prepared with it. A client sends one object again and again.
    last_used_for: object = ()

    @cached_property
    def first_mask_with_space(self) -> bytes:
        """The mask for the first token, which also allows each token that is a space and then a valid start."""
        matcher, vocabulary = self.matcher.deep_copy(), self.vocabulary
        mask = matcher.compute_bitmask()
        tokens = []
        for token, piece in enumerate(vocabulary.pieces):
            if allows(mask, token):
                tokens.append(token)
            elif piece.startswith(b" "):
                rest = piece[1:]
                if matcher.validate_tokens(vocabulary.byte_tokens(rest)) == len(rest):
                    tokens.append(token)
        return vocabulary.mask_of(tokens)


class GrammarCompiler:
    """Compiles each grammar once, on the thread of the first request for it, and keeps the most recent ones."""

    def __init__(self, vocabulary: Vocabulary, whitespace: Whitespace) -> None:
        self._vocabulary = vocabulary
        self._whitespace = whitespace
        self._cache: OrderedDict[str, Future[CompiledGrammar]] = OrderedDict()
        self._lock = threading.Lock()

    def is_at_hand(self, constraint: Constraint | None) -> bool:
        """Whether `compile` will be quick. This is quick itself however large the constraint is."""
        with self._lock:
            entries = list(reversed(self._cache.values()))
        ready = (entry.result() for entry in entries if entry.done() and not entry.exception())
        return any(compiled.is_small and compiled.last_used_for is constraint for compiled in ready)

    def compile(self, constraint: Constraint | None) -> CompiledGrammar:
        try:
            return self._cached(constraint)
        except (ValueError, RecursionError) as error:
            raise refusal(constraint, str(error)) from error

    def _cached(self, constraint: Constraint | None) -> CompiledGrammar:
        key = repr(constraint)
        if len(key) > _MAX_CHARACTERS:
            raise ValueError(f"it has {len(key):,} characters, and the limit is {_MAX_CHARACTERS:,}")
        # The first request for a grammar puts its own future in the cache, and later ones wait for that.
        mine: Future[CompiledGrammar] = Future()
        with self._lock:
            entry = self._cache.setdefault(key, mine)
            self._cache.move_to_end(key)
            while len(self._cache) > _CACHE_ENTRIES or sum(map(len, self._cache)) > _CACHE_CHARACTERS:
                self._cache.popitem(last=False)
        if entry is mine:
            try:
                matcher = self._build(self._lark(constraint))
                labels, is_small = _labels_of(constraint), len(key) <= _SMALL_CHARACTERS
                mine.set_result(CompiledGrammar(matcher, self._vocabulary, Places(constraint), labels, is_small))
            except Exception as error:
                mine.set_exception(error)
                with self._lock:
                    self._cache.pop(key, None)
        return entry.result()

    def _build(self, lark: str) -> LLMatcher:
        grammar = LLMatcher.grammar_from_lark(lark)
        matcher = LLMatcher(self._vocabulary.for_llguidance, grammar, log_level=0, limits=_LIMITS)
        # The first mask often costs the most, and computing it reveals a grammar that nothing matches.
        matcher.compute_bitmask()
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        return matcher

    def _lark(self, constraint: Constraint | None) -> str:
        match constraint:
            case None:
                return f"start: {_ANY_TEXT}"
            case JsonSchema(schema):
                return self._json(schema)
            case JsonObject():
                return self._json({"type": "object"})
            case Regex(pattern):
                return f"start: /{regex_to_lark(portable_regex(pattern, unicode_words=True), '')}/"
            case Choice():
                return f"start: OPTION\nOPTION: {' | '.join(map(literal, constraint.options))}"
            case Grammar(text, syntax):
                # Lark is rewritten too: llguidance's greedy lexer would lose texts that the grammar derives.
                return gbnf_to_lark(text if syntax == "gbnf" else lark_to_gbnf(text))
            case Tagged():
                return self._tagged(constraint)

    def _json(self, schema: Mapping[str, Any]) -> str:
        json_rules = JsonRules(self._whitespace)
        return "\n".join([f"start: {json_rules.add(schema)}", *json_rules.lines])

    def _tagged(self, tagged: Tagged) -> str:
        """An `opening` is a tag at the very start of the reply, and a `span` is free text and then a tag."""
        rules = [f"TEXT: {_ANY_TEXT}", "rest: TEXT"]
        json_rules = JsonRules(self._whitespace)
        openings, spans = [], []
        for tag in tagged.tags:
            trigger = next(trigger for trigger in tagged.triggers if tag.begin.startswith(trigger))
            after_trigger = f"{literal(tag.begin[len(trigger) :])} {json_rules.add(tag.schema)} {literal(tag.end)}"
            openings.append(f"{literal(trigger)} {after_trigger}")
            spans.append(f"until_{tagged.triggers.index(trigger)} {after_trigger}")
        # A lazy rule ends at the first trigger in the text, so only a tag can follow one.
        rules += [f"until_{number}[lazy]: TEXT {literal(trigger)}" for number, trigger in enumerate(tagged.triggers)]
        rules += [f"opening: {' | '.join(openings)}", f"span: {' | '.join(spans)}"]
        if tagged.at_least_one:
            # As in vLLM, the reply then starts with a tag: free text could go on for ever without one.
            start = "opening" if tagged.stop_after_first else "opening span* rest"
        else:
            start = "span | rest" if tagged.stop_after_first else "span* rest"
        return "\n".join([f"start: {start}", *rules, *json_rules.lines])


def _labels_of(constraint: Constraint | None) -> frozenset[bytes]:
    schemas: list[Any] = []
    if isinstance(constraint, JsonSchema):
        schemas = [constraint.schema]
    elif isinstance(constraint, Tagged):
        schemas = [tag.schema for tag in constraint.tags]
    named = []
    for node in objects_in(schemas):
        named.append(node.get("const"))
        if isinstance(node.get("enum"), list):
            named += node["enum"]
    strings = [value for value in named if isinstance(value, str)]
    return frozenset(json.dumps(string, ensure_ascii=False)[1:-1].encode(errors="replace") for string in strings)


def refusal(constraint: Constraint | None, reason: str) -> JsonrailError:
    """The error for a constraint that llguidance gave up on, when compiling it or in the middle of a reply."""
    reason = " ".join(reason.split())[:300]
    if isinstance(constraint, Regex | Choice | Grammar):
        return SchemaError(
            f"The {type(constraint).__name__.lower()} cannot be used: {reason}",
            hint="Correct it, or make it smaller.",
        )
    return ConstraintRefused(f"The local engine cannot enforce the schema: {reason}", hint="Simplify the schema.")
