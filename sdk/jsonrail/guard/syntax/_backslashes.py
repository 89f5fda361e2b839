r"""What the backslashes of a string mean, once one of them has shown that the model did not escape them.

The hard part is the look-alikes: `\n` is a line break in "x \cdot y\nNext", but not in "\nabla" or in "C:\Users\new".
Each is decided by whether it stands in a path, a formula, a regex or plain text. In the functions below, True means
that the backslash is text, False that it starts an escape, and None that nobody could tell.
"""

from __future__ import annotations

import re

from jsonrail._types._errors import InvalidOutput
from jsonrail.guard._faults import invalid

ESCAPES = {'"': '"', "\\": "\\", "/": "/", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
#: How much of the text before a backslash is looked at.
CONTEXT = 260
#: A backslash and all that decides its meaning.
TOKEN = re.compile(r"\\(?:[A-Za-z]{1,20}|\\{1,3}|.)", re.DOTALL)

_TEX = re.compile(
    r"\\(?:n(?:abla|eq|otin|ot[a-z]+eq|[lg]eq?(?:slant)?|gtr|sim|cong|prec|succ|[vV][dD]ash|su[bp]set(?:eq)?|oindent"
    r"|ew(?:line|page|command|theorem)|onumber|ormalsize|olimits|[ew]arrow|(?:[rR]ight|[lL]eft)arrow)"
    r"|t(?:imes|heta|au|anh?|o|op|ag|t|iny|ilde|frac|binom|itle|ableofcontents|oprule|h(?:erefore|ick[a-z]+|inspace)"
    r"|riangle[a-z]*|ext(?:bf|it|rm|tt|sf|sc|up|style|color|normal|width|degree|su[a-z]+|back[a-z]+|ascii[a-z]+)?))"
)
#: These are also a line break and a word.
_TEX_OR_WORD = re.compile(r"\\n(?:e|eg|i|u|ot|mid|less|parallel|exists|orm|atural)")
_FORMULA_START = re.compile(r"\\(?:[a-zA-Z]{2}|[(\[])")
_REGEX_START = re.compile(r"\\(?:[dDsSwW](?![a-z])|\.)")
_ROOTED_PATH = re.compile(
    r"(?:(?<!\w)[A-Za-z]:|%\w+%|\$env:\w+|(?<![^\s\"'(])(?:\.{1,2}|~|\\\\[\w.$?-]+))"
    r"(?:\\++(?![a-z]+\{)[^\\:*?\"<>|\n]*+(?<!\s))*+\Z"
)
_RELATIVE_PATH = re.compile(r"(?<![^\s\"'(])[A-Za-z][\w.-]++(?:\\++[\w.$-]{2,}+)*+\Z")
_FILE_OR_SENTENCE = re.compile(r"(?:\.[A-Za-z]\w{0,3}|[.,;:!?])\Z")
_SUSPECT = re.compile(
    r"[\b\f][a-z]|\t(?:imes|heta|ext[a-z]*\{)|\r(?:ho\b|ight[)\]|a])|\n(?:abla|eq)\b|\A[A-Za-z]:[\b\f\t\n\r][a-z]"
)


def is_suspect(text: str) -> bool:
    """Whether a string of valid escapes reads like a path or like LaTeX that lost its backslashes."""
    return _SUSPECT.search(text) is not None


class Backslashes:
    """The reading of one string. `before` is its raw text up to the first invalid escape, which is `token`."""

    def __init__(self, before: str, token: str, following: str) -> None:
        tail = before[-CONTEXT:]
        may_be_name = following != "{" and (token[1].isalnum() or token[1] in ".$")
        rooted = _ROOTED_PATH.search(tail) if following != "{" else None
        path = rooted or (_RELATIVE_PATH.search(tail) if may_be_name else None)
        self._path_from = len(before) - len(tail) + path.start() if path else None
        self._is_relative = bool(path and not rooted)
        self._regex = not path and not re.search(r"\s", before) and bool(_REGEX_START.match(token))
        self._formula = not path and bool(_FORMULA_START.match(token))
        #: Where the last real line break or tab ended. No path reaches back past it.
        self._line_start = 0

    def in_path(self, position: int, before: str) -> bool:
        """`before` is the raw text up to this position, or its end."""
        line = before[max(len(before) - (position - self._line_start), 0) :]
        if _ROOTED_PATH.search(line):
            return True
        return self._is_past_path(position) and bool(_RELATIVE_PATH.search(line))

    def read(self, position: int, before: str, token: str, following: str) -> str:
        """The meaning of the first two characters of a `TOKEN`. `following` is the character after the token."""
        pair, letter = token[:2], token[1]
        if letter in "'\"/":
            return letter
        if letter not in ESCAPES or letter in "bf":
            self._formula |= self._path_from is None and bool(_FORMULA_START.match(token))
            return pair
        if letter == "\\":
            literal = self._doubled(position, before, token, following)
        elif following != "{" and self.in_path(position, before):
            literal = _in_path(before, token, following)
        else:
            literal = self._in_text(position, before, token, following)
        if literal is None:
            raise unclear(pair)
        if not literal and letter != "\\":
            self._line_start = position + 2
        return pair if literal else ESCAPES[letter]

    def _is_past_path(self, position: int) -> bool:
        return self._path_from is not None and position > self._path_from

    def _doubled(self, position: int, before: str, token: str, following: str) -> bool | None:
        """Two backslashes are text at the start of a network path, and where they end a row of a formula."""
        if position == self._path_from:
            return True
        if not self._formula or len(token) == 4 or before.endswith("\\\\"):
            return False
        if len(token) == 3 or following.isspace() or following.isdigit() or following == "-":
            return True
        return None if following == "[" or (following.isalpha() and "&" in before) else False

    def _in_text(self, position: int, before: str, token: str, following: str) -> bool | None:
        if self._regex:
            return None
        if _TEX.fullmatch(token) or (token[2:3].islower() and (token[1] == "r" or following == "{")):
            return True
        if not token[2:3].islower():
            is_mention = not token[2:] and before.endswith(" ") and following == " " and not self._formula
            return None if is_mention else False
        starts_line = position == self._line_start > 0
        if token[1] == "t":
            return False if starts_line else None
        if before.endswith(("\\)", "\\]", ".", ":")):
            return False
        if _TEX_OR_WORD.fullmatch(token):
            return True if self._formula and not starts_line else None
        may_be_path = (self._is_relative or self._is_past_path(position)) and before[-1:].isalnum()
        return None if may_be_path or (self._formula and before.endswith(" ")) else False


def _in_path(before: str, token: str, following: str) -> bool | None:
    name, is_break = before.rpartition("\\")[2], token[1] == "n"
    has_ended = bool("\\" in before and _FILE_OR_SENTENCE.search(name)) and not before.endswith((":", "\\.", ".."))
    goes_on = following in ("\\", ".")
    if token[2:] and following in ("\\", '"') and " " not in before and not (is_break and has_ended):
        return None if is_break and token[2:].istitle() else True
    if token[2:3].islower():
        is_sentence = "\\" in before and any(word.islower() for word in name.split()[1 if is_break else 3 :])
        return None if (has_ended and (is_break or not goes_on)) or (is_sentence and not goes_on) else True
    if has_ended or (is_break and not (goes_on or following.isdigit() or following in "\"'_")):
        return False
    return None if is_break or token[2:] else True


def unclear(escape: str) -> InvalidOutput:
    return invalid(f"The string mixes bare backslashes with {escape}, which may be an escape or not.", "ambiguous")
