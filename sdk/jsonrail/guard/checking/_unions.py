"""Judging a whole value that may still have several shapes."""

from __future__ import annotations

from typing import Any

from jsonrail._compiling._faults import Fault
from jsonrail._compiling._shapes import FOREIGN, Shape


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


def defaults_would_win(live: tuple[Shape, ...], faults: dict[Shape, Fault]) -> bool:
    """Whether Pydantic would make an instance of defaults of an object that only fits as a plain dict.

    In `Crew | dict[str, int]`, it takes `{"note": 1}` for a `Crew`, since that comes first and ignores the key.
    """
    fitting = [shape for shape in live if shape not in faults]
    if any(shape.declared_keys or shape.is_fallback for shape in fitting):
        return False
    return any(faults[shape].keyword == FOREIGN for shape in live[: live.index(fitting[0])])
