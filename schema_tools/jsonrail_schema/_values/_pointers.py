"""JSON Pointers (RFC 6901). "" is the whole value, and "/items/0" is the first item under the key "items"."""

from __future__ import annotations


def child_pointer(pointer: str, *steps: str | int) -> str:
    """The JSON Pointer that lies `steps` below `pointer`."""
    for step in steps:
        pointer += "/" + str(step).replace("~", "~0").replace("/", "~1")
    return pointer


def split_pointer(pointer: str) -> list[str]:
    """The keys and indexes of a JSON Pointer, unescaped."""
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]
