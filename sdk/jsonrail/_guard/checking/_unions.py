"""Judging a whole value that may still have several shapes."""

from __future__ import annotations

from itertools import chain
from typing import Any

from jsonrail._outputs._faults import MISSPELT, Fault
from jsonrail._outputs._shapes import Shape
from jsonrail._outputs._typed import UNUSED_ALIAS
from jsonrail_schema._for_sdk import abbreviate


def faults_in_union(live: tuple[Shape, ...], value: Any) -> dict[Shape, Fault]:
    """The fault of each shape that a whole value does not have."""
    faults = {shape: fault for shape in live if (fault := shape.fault(value))}
    fitting = [shape for shape in live if shape not in faults]
    for fault in faults.values():
        if fault.keyword == MISSPELT and all(_drops_key(shape, fault.limit) for shape in fitting):
            return dict.fromkeys(fitting, fault) | faults
    if len(fitting) < 2:
        return faults
    if isinstance(value, dict) and (fault := _missing_tag(fitting, value)):
        return dict.fromkeys(fitting, fault) | faults
    # Several shapes fit, which `oneOf` forbids if they are its branches. Only the whole-value validator can tell.
    unions = {node for shape in fitting for node in shape.one_of}
    verdicts = {node: fitting[0].whole_value_fault(value, (node,)) for node in unions}
    one_of_faults: dict[Shape, Fault] = {}
    for shape in fitting:
        if fault := next(filter(None, (verdicts[node] for node in shape.one_of)), None):
            one_of_faults[shape] = fault
    # These come first, since they are the better explanation if nothing survives.
    return one_of_faults | faults


def _drops_key(shape: Shape, key: str) -> bool:
    return bool(shape.typed and shape.typed.ignores_other_keys) and key not in shape.declared_keys


def _missing_tag(fitting: list[Shape], members: dict[str, Any]) -> Fault | None:
    """The fault of an object that suits several classes equally, and lacks the key that tells them apart.

    If each class has a default for its tag, Pydantic would take `{"name": "Rex"}` for the first of `Cat | Dog`.
    """
    if not all(shape.typed and shape.declared_keys for shape in fitting):
        return None
    known = [len(shape.declared_keys.intersection(members)) for shape in fitting]
    best = [shape for shape, count in zip(fitting, known, strict=True) if count == max(known)]
    if len(best) < 2:
        return None
    for key in sorted(best[0].declared_keys.difference(members)):
        tags = [_labels(shape, key) for shape in best]
        choices = [label for labels in tags for label in labels]
        if all(tags) and len(set(choices)) == len(choices):
            message = f"A required key is missing: {abbreviate(key)}. It must be one of {abbreviate(choices, 400)}."
            return Fault("required", message=message)
    return None


def _labels(shape: Shape, key: str) -> list[Any]:
    """The values that a class allows for a key, if its type is nothing but a `Literal` or an enum."""
    labels = [inner.typed.labels if inner.typed else () for inner in shape.member(key).shapes]
    return list(chain(*labels)) if all(labels) else []


def misreading_would_win(live: tuple[Shape, ...], faults: dict[Shape, Fault], value: Any) -> bool:
    """Whether Pydantic would pick a branch that misreads the value, although another branch fits.

    It takes `{"note": 1}` for a `Crew` of defaults in `Crew | dict[str, int]`, and "2026" for a time in 1970 in
    `datetime | str`, because those come first. It does prefer a class that knows a key, and a number as a number.
    """
    fitting = [shape for shape in live if shape not in faults]
    misreading = [shape for shape in live[: live.index(fitting[0])] if faults[shape].is_misreading]
    if not misreading:
        return False
    if all(UNUSED_ALIAS in shape.nodes for shape in fitting):
        return True
    if not any(shape.typed for shape in fitting):
        return False  # The caller's own validator may know how to read it.
    if isinstance(value, dict):
        return not any(shape.declared_keys for shape in fitting)
    if isinstance(value, str) and not all(shape.is_coercion for shape in misreading):
        return True
    return all(shape.is_coercion or not shape.typed for shape in fitting)


def possible_misreadings(faults: dict[Shape, Fault], fitting: tuple[Shape, ...]) -> tuple[Shape, ...]:
    """The shapes that may yet misread a value, since it fits only where a validator sees it or a class ignores it."""
    if any(shape.typed for shape in fitting):
        return ()
    # A shape's first node is its union, in which Pydantic prefers a declared `Any` to a conversion.
    with_any = [shape.nodes[:1] for shape in fitting if not shape.is_fallback]
    return tuple(shape for shape in faults if faults[shape].is_misreading and shape.nodes[:1] not in with_any)
