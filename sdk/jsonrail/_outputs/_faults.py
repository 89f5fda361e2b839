"""Why a value does not fit a shape, and how to say so."""

from __future__ import annotations

from typing import Any, NamedTuple

from jsonrail_schema._for_sdk import describe_rule


class Fault(NamedTuple):
    """One rule that a value breaks. It is cheap to make, since most faults only rule out a branch of a union."""

    #: The JSON Schema keyword of the rule.
    keyword: str
    #: The keyword's value, such as 3 for `"maxLength": 3`.
    limit: Any = None
    #: A whole sentence, where the usual words for the keyword will not do.
    message: str | None = None
    #: Where the fault lies, relative to the value.
    pointer: str = ""
    #: Whether Pydantic would accept the value, and make something of it that the model did not mean.
    is_misreading: bool = False


def explain(faults: list[Fault], subject: str) -> str:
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
