r"""What `\d`, `\w`, `\s`, `.` and `$` mean. Regex engines disagree on that, so each use of a regex picks a meaning."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from jsonrail_schema._grammars.expressions._expr import Chars, one_of
from jsonrail_schema._grammars.expressions._unicode import any_case, either_case

# The Unicode meaning of each shorthand, as a class of the `regex` package. That package's own `\w` is not Python's: it
# has combining marks, and lacks numbers such as "²".
_PYTHON_CLASSES = {"d": r"\d", "w": r"[\p{L}\p{N}_]", "s": r"[\s\x1c-\x1f]"}
_ECMA_CLASSES = {"d": r"\d", "w": r"\w", "s": r"[\t-\r\p{Z}\ufeff]"}
_WIDEST_CLASSES = {"d": r"\d", "w": r"[\w\p{N}]", "s": r"[\s\x1c-\x1f\ufeff]"}


class Semantics(NamedTuple):
    r"""One meaning of the constructs on which engines disagree.

    A shorthand class can be ASCII where it admits characters, as in `\w`, and Unicode where it excludes them, as in
    `\W` or `[^\w]`. Such a regex matches only texts that match under both meanings.
    """

    #: The letters of the shorthands that go beyond ASCII where they admit characters.
    unicode_admitting: str
    #: The same where they exclude characters.
    unicode_excluding: str
    #: What each shorthand stands for where it goes beyond ASCII.
    unicode_classes: Mapping[str, str] = _PYTHON_CLASSES
    dot: Chars = ~one_of("\n")
    #: What a set of characters matches under the flag `i`.
    ignoring_case: Callable[[Chars], Chars] = either_case
    #: Whether `$` also matches before a last newline.
    end_before_newline: bool = False
    #: Whether `[^]` may be any character, as in ECMAScript, where a later `]` would let it start a class.
    empty_negated_class: bool = False


#: The meaning of a JSON Schema `pattern`.
ECMA = Semantics("s", "s", _ECMA_CLASSES, dot=~one_of("\n\r"), empty_negated_class=True)
#: Admits whatever any engine admits in a `pattern`.
WIDEST = Semantics("dws", "", _WIDEST_CLASSES, end_before_newline=True, empty_negated_class=True)
#: The meaning of a `Regex`, which is that of Python's `re`.
PYTHON = Semantics("dws", "dws", ignoring_case=any_case, end_before_newline=True)
#: The meaning of a regex in a Lark grammar, where `$` is the end of the terminal.
LARK = PYTHON._replace(end_before_newline=False)
#: For text that a model will write. It is Python's meaning, less the digits and spaces of other scripts.
WRITING = Semantics("w", "ws")
#: Like `WRITING`, but with an ASCII `\w`, since the full class takes several kilobytes.
COMPACT = Semantics("", "s")
