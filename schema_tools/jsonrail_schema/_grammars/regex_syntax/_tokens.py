"""The tokens that give a regex its structure."""

from __future__ import annotations

import re

#: A run of ordinary characters, none of which a quantifier can follow.
LITERALS = re.compile(r"[^\\\[(){|.^$*+?#\s]+(?![*+?{#\s])")
QUANTIFIER = re.compile(r"[*+?]|\{(?:(?P<exactly>\d{1,18})|(?P<least>\d{0,18}),(?P<most>\d{0,18}))\}", re.ASCII)
#: What the flag `x` ignores.
BLANKS_AND_COMMENTS = re.compile(r"(?:\s|#.*)*", re.ASCII)
# These match what follows a `(`.
FLAGS = re.compile(r"\?(?P<on>[aimsuxU]*)(?:-(?P<off>[imsuxU]+))?(?P<end>[:)])")
GROUP_NAME = re.compile(r"\?P?<[^\W\d]\w*>")
COMMENT = re.compile(r"\?#[^)]*\)")
LOOKAROUND = re.compile(r"\?<?[=!]")
GROUP_REFERENCE = re.compile(r"\?(?:P[=>]\w+|&\w+|R|[+-]?\d+)\)")
CONDITION = re.compile(r"\?\(\w+\)")
#: This matches what follows a backslash. Three octal digits are a character, not a reference.
BACKREFERENCE = re.compile(r"(?![0-7]{3})[1-9]\d?|[kg]<\w+>")


def changed_flags(flags: set[str], change: re.Match[str]) -> set[str]:
    """The flags that are in force after a match of `FLAGS`."""
    if "u" in change["on"]:  # The flags for Unicode and for ASCII replace each other.
        flags = flags - {"a"}
    return (flags | set(change["on"])) - set(change["off"] or "")
