"""Enums. Servers want one type in an enum, so a mixed one becomes a union of several."""

from __future__ import annotations

from typing import Any

from jsonrail_schema._flattening._flat import Flat
from jsonrail_schema._rewrite._targets import Target
from jsonrail_schema._rewrite._wire import Leaf
from jsonrail_schema._rewrite.lowering._budget import STRING_PRICE, Budget, enum_price
from jsonrail_schema._rewrite.lowering._report import ChangeReport
from jsonrail_schema._rewrite.lowering._spelling import can_write_value, portable_number, stand_in
from jsonrail_schema._values._values import dumps, type_of
from jsonrail_schema._values._words import describe_choices

#: OpenAI limits the characters of an enum that has many values.
_MANY_VALUES = 250
_MAX_CHARACTERS_OF_MANY = 15_000
#: The most states that a lean target spends on one enum: as much as four more keys.
_MAX_LEAN_STATES = 180


class EnumWriter:
    """Decides on the enums of one schema."""

    def __init__(self, target: Target, budget: Budget, report: ChangeReport) -> None:
        self._target = target
        self._budget = budget
        self._report = report

    def leaves(self, flat: Flat, copies: int) -> list[Leaf]:
        """One leaf for each type among the values. A value that the server cannot write gets a string as its alias."""
        is_mixed = len(set(flat.types or ()) - {"number"}) > 1
        only_strings = is_mixed and not self._budget.try_spend(unions=1)

        by_type: dict[str, list[Any]] = {}
        unwritable = []
        for value in flat.enum or ():
            type_name = "number" if type_of(value) == "integer" else type_of(value)
            if not _can_send(value, type_name, self._target) or (only_strings and type_name != "string"):
                unwritable.append(value)
            elif type_name == "number":
                by_type.setdefault(type_name, []).append(portable_number(value))
            else:
                by_type.setdefault(type_name, []).append(value)

        aliases = _aliases(unwritable, taken=set(by_type.get("string", ())))
        if aliases:
            by_type.setdefault("string", []).extend(aliases)
        leaves = []
        for type_name, values in by_type.items():
            leaf = self._leaf(flat, type_name, values, copies)
            if aliases and type_name == "string":
                self._add_aliases(flat, leaf, aliases)
            leaves.append(leaf)
        return leaves

    def _add_aliases(self, flat: Flat, leaf: Leaf, aliases: dict[str, Any]) -> None:
        leaf.aliases = aliases
        leaf.sentences += [f"{dumps(name)} stands for {dumps(value)}." for name, value in aliases.items()]
        message = "has values that the server cannot write; plain strings stand for them"
        self._report.note(flat, "rewritten", "enum", message)

    def _leaf(self, flat: Flat, type_name: str, values: list[Any], copies: int) -> Leaf:
        all_integers = type_name == "number" and all(isinstance(value, int) for value in values)
        leaf = Leaf("integer" if all_integers else type_name)
        is_whole_type = type_name == "null" or (type_name == "boolean" and len(values) == 2)
        if is_whole_type:
            return leaf
        if type_name in self._target.enum_types and self._try_to_pay(values, copies):
            leaf.enum = values
        else:
            leaf.withheld["enum"] = values
            self._report.note(flat, "client", "enum", f"must be {describe_choices(values, 5)}")
            # The model cannot choose a value that it is not shown, so none is left out or shortened.
            listed = ", ".join(map(dumps, values))
            leaf.sentences.append(f"Must be one of {listed}." if len(values) > 1 else f"Must be {listed}.")
        return leaf

    def _try_to_pay(self, values: list[Any], copies: int) -> bool:
        target, budget = self._target, self._budget
        characters = sum(len(_as_text(value)) for value in values)
        # The servers that take any value are the self-hosted ones, which have no such limit.
        if len(values) > _MANY_VALUES and characters > _MAX_CHARACTERS_OF_MANY and target.anything is None:
            return False
        states = 0
        if budget.is_limited("states"):
            states = copies * max(enum_price(values) - STRING_PRICE, 0)
        if target.lean and states > _MAX_LEAN_STATES:
            return False
        return budget.try_spend(enum_values=len(values), characters=characters, states=states)


def _can_send(value: Any, type_name: str, target: Target) -> bool:
    # Null and the booleans can be asked for by their type alone.
    return (type_name in target.enum_types or type_name in ("null", "boolean")) and can_write_value(value, target)


def _aliases(values: list[Any], taken: set[str]) -> dict[str, Any]:
    aliases = {}
    for value in values:
        name = stand_in(_as_text(value), taken)
        taken.add(name)
        aliases[name] = value
    return aliases


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value)
