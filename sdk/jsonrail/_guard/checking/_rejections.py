"""The errors for values that break the schema, in words that a model can act on."""

from __future__ import annotations

from jsonrail._guard._errors import invalid
from jsonrail._outputs._faults import Fault
from jsonrail._outputs._shapes import Shape, ValueSlot
from jsonrail._types._errors import InvalidOutput, Misquoted
from jsonrail_schema._for_sdk import abbreviate, describe_rule

#: One message names this many errors, and counts the rest.
MAX_NAMED_ERRORS = 20

_TYPE_SUBJECTS = {
    "object": "An object",
    "array": "An array",
    "string": "A string",
    "number": "A number",
    "boolean": "A boolean",
    "null": "Null",
}


def broken_rule(faults: list[Fault], subject: str, pointer: str) -> InvalidOutput:
    """The error for a value that fits none of its shapes. `faults` has the reason for each."""
    return invalid(_explain(faults, subject), faults[0].keyword, pointer + faults[0].pointer)


def _explain(faults: list[Fault], subject: str) -> str:
    """One sentence for a value that failed every branch of a union, with one fault for each branch.

    It is about the first fault. If that is a wrong type or enum value, it lists the choices of all the branches.
    """
    first = faults[0]
    if first.message:
        return first.message
    limits = [fault.limit for fault in faults if fault.keyword == first.keyword and not fault.message]
    limit = first.limit
    if first.keyword == "enum":
        limit = {key: value for values in limits for key, value in values.items()}
    elif first.keyword == "type":
        limit = frozenset().union(*limits)
    return f"{subject} {describe_rule(first.keyword, limit)}."


def wrong_type(slot: ValueSlot, json_type: str, pointer: str) -> InvalidOutput:
    if not slot.shapes:
        return invalid("No value is allowed here.", "false", pointer)
    faults = [shape.type_fault(json_type) for shape in slot.shapes]
    return broken_rule(faults, f"{_TYPE_SUBJECTS[json_type]} is not allowed: the value", pointer)


def wrong_key(description: str, live: tuple[Shape, ...], pointer: str, *, has_good_name: bool) -> InvalidOutput:
    """The error for a key that no live shape allows. `has_good_name` says that `propertyNames` is not the reason."""
    message = f"The key {description} is not allowed."
    allowed = dict.fromkeys(key for shape in live for key in shape.closed_keys or ())
    if allowed:
        message += f" The keys are {abbreviate(list(allowed), 400)}."
    is_closed = has_good_name or all(shape.closed_keys is not None for shape in live)
    return invalid(message, "additionalProperties" if is_closed else "propertyNames", pointer)


class ErrorList:
    """The errors of one document. It keeps the first few, and counts the others."""

    def __init__(self) -> None:
        self.named: list[InvalidOutput] = []
        #: The places in the reply of the quoted values that were not found, whether they are named or not.
        self.misquotes: list[tuple[int, int, str]] = []
        self._unnamed = 0

    def __bool__(self) -> bool:
        return bool(self.named)

    @property
    def is_full(self) -> bool:
        return len(self.named) == MAX_NAMED_ERRORS

    def add(self, error: InvalidOutput) -> None:
        if isinstance(error, Misquoted):
            self.misquotes += error.misquotes
        if any((other.pointer, other.message) == (error.pointer, error.message) for other in self.named):
            return
        if self.is_full:
            self._unnamed += 1
        else:
            self.named.append(error)

    def first(self, offset: int) -> InvalidOutput:
        """The first error alone."""
        error = self.named[0]
        error.offset = offset
        if isinstance(error, Misquoted):
            error.misquotes = tuple(self.misquotes)
        return error

    def as_one(self, offset: int | None) -> InvalidOutput:
        """An error that names them all. Its keyword and pointer are those of the first."""
        first = self.named[0]
        parts = [f"{error.pointer or '(root)'}: {error.message.removesuffix('.')}" for error in self.named]
        if self._unnamed:
            parts.append(f"and {self._unnamed:,} more")
        combined = invalid(f"The value is not valid: {'; '.join(parts)}.", first.keyword or "", first.pointer, offset)
        combined.__cause__ = next((error.__cause__ for error in self.named if error.__cause__), None)
        return self._as_misquoted(combined, parts) if self.misquotes else combined

    def _as_misquoted(self, combined: InvalidOutput, parts: list[str]) -> Misquoted:
        quotes = [error for error in self.named if isinstance(error, Misquoted)]
        error = Misquoted(combined.message, keyword=combined.keyword, pointer=combined.pointer, offset=combined.offset)
        error.hint, error.__cause__, error.misquotes = self.named[0].hint, combined.__cause__, tuple(self.misquotes)
        if len(quotes) < len(self.named):
            return error
        error.found = quotes[0].found
        if any(each.alternatives for each in quotes):
            lines = [each.alternatives or part for each, part in zip(quotes, parts, strict=False)]
            error.alternatives = "\n".join(lines)
        return error
