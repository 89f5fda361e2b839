"""Judging a whole value that may still have several shapes."""

from __future__ import annotations

from typing import Any

from jsonrail._compiling._faults import Fault
from jsonrail._compiling._shapes import Shape
from jsonrail._compiling._typed import FALLBACK


def faults_in_union(live: tuple[Shape, ...], value: Any) -> dict[Shape, Fault]:
    """The fault of each shape that a whole value does not have."""
    faults = {shape: fault for shape in live if (fault := shape.fault(value))}
    fitting = [shape for shape in live if shape not in faults]
    if len(fitting) < 2:
        return faults
    # Several shapes fit, which `oneOf` forbids if they are its branches. Only the whole-value validator can tell.
    unions = {node for shape in fitting for node in shape.one_of}
    verdicts = {node: fitting[0].whole_value_fault(value, (node,)) for node in unions}
    one_of_faults: dict[Shape, Fault] = {}
    for shape in fitting:
        if fault := next(filter(None, (verdicts[node] for node in shape.one_of)), None):
            one_of_faults[shape] = fault
    # These come first, since they are the better explanation if nothing survives.
    return one_of_faults | faults


def misreading_would_win(live: tuple[Shape, ...], faults: dict[Shape, Fault], value: Any) -> bool:
    """Whether Pydantic would pick a branch that misreads the value, although another branch fits.

    It takes `{"note": 1}` for a `Crew` of defaults in `Crew | dict[str, int]`, and "2026" for a time in 1970 in
    `datetime | str`, because those come first. It does prefer a class that knows a key, and a number as a number.
    """
    fitting = [shape for shape in live if shape not in faults]
    if not any(faults[shape].is_misreading for shape in live[: live.index(fitting[0])]):
        return False
    if any(FALLBACK in shape.nodes for shape in fitting):
        return False  # The caller's own validator may know how to read it.
    if isinstance(value, dict):
        return not any(shape.declared_keys for shape in fitting)
    return isinstance(value, str) or all(shape.is_fallback for shape in fitting)
