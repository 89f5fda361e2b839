r"""What `\d`, `\w`, `\s`, `.` and `$` mean. Regex engines disagree on that, so each use of a regex picks a meaning."""

from __future__ import annotations

from typing import NamedTuple

from jsonrail_schema.grammars._expr import Chars, one_of
from jsonrail_schema.grammars._unicode import ECMA_SPACES, PYTHON_SPACES


class Semantics(NamedTuple):
    r"""One meaning of the constructs on which engines disagree.

    A shorthand class can be ASCII where it admits characters, as in `\w`, and Unicode where it excludes them, as in
    `\W` or `[^\w]`. Such a regex matches only texts that match under both meanings.
    """

    #: The letters of the shorthands that go beyond ASCII where they admit characters.
    unicode_admitting: str
    #: The same where they exclude characters.
    unicode_excluding: str
    #: What `\s` stands for where it goes beyond ASCII.
    spaces: Chars = PYTHON_SPACES
    dot: Chars = ~one_of("\n")
    #: Whether `$` also matches before a last newline.
    end_before_newline: bool = False


#: The meaning of a JSON Schema `pattern`.
ECMA = Semantics(unicode_admitting="s", unicode_excluding="s", spaces=ECMA_SPACES, dot=~one_of("\n\r"))
#: The meaning of a `Regex`, and of the regexes in a Lark grammar.
PYTHON = Semantics(unicode_admitting="dws", unicode_excluding="dws")
#: Admits whatever any engine admits.
WIDEST = Semantics(
    unicode_admitting="dws", unicode_excluding="", spaces=ECMA_SPACES | PYTHON_SPACES, end_before_newline=True
)
#: For text that a model will write. It is Python's meaning, less the digits and spaces of other scripts.
WRITING = Semantics(unicode_admitting="w", unicode_excluding="ws")
#: Like `WRITING`, but with an ASCII `\w`, since the full class takes several kilobytes.
COMPACT = Semantics(unicode_admitting="", unicode_excluding="s")
