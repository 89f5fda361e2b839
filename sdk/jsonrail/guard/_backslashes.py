r"""What the backslashes of a string mean, once one of them has shown that the model did not escape them.

The hard part is the look-alikes: `\n` is a line break in "x \cdot y\nNext", but not in "\nabla" or in "C:\Users\new".
"""

from __future__ import annotations

import re

from jsonrail.guard._faults import invalid

ESCAPES = {'"': '"', "\\": "\\", "/": "/", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
#: How much of the text before a backslash is looked at.
CONTEXT = 260
#: A backslash and all that decides its meaning.
TOKEN = re.compile(r"\\(?:[A-Za-z]{1,20}|.)", re.DOTALL)

_TEX = re.compile(
    r"\\(?:n(?:abla|e|eq|eg|i|u|ot|otin|ot[a-z]+eq|mid|leq?|geq?|less|gtr|sim|cong|parallel|exists|su[bp]seteq"
    r"|ew(?:line|page|command|theorem)|oindent|onumber|orm|ormalsize|olimits|atural|[ew]arrow|(?:[rR]ight|[lL]eft)arrow)"
    r"|t(?:imes|heta|au|anh?|o|op|ag|t|iny|ilde|frac|binom|itle|ableofcontents|oprule|h(?:erefore|ick[a-z]+|inspace)"
    r"|riangle[a-z]*|ext(?:bf|it|rm|tt|sf|sc|up|style|color|normal|width|degree|su[a-z]+|back[a-z]+)?))"
)
_PATH = re.compile(
    r"(?:(?<![\w\\])[A-Za-z]:|%\w+%|(?<![^\s\"'(])(?:\.{1,2}|~|\\\\\w[\w.$-]*)|\A[\w.$-]+)"
    r"(?:\\+[^\\:*?\"<>|\n]*[^\\:*?\"<>|\s])*\\?\Z"
)
_SENTENCE = re.compile(r"(?:\.[A-Za-z]\w{0,3}|[.,;:!?])\Z|\s.*\s.*\s")
_SUSPECT = re.compile(
    r"[\b\f][a-z]|\t(?:imes|heta|ext[a-z]*\{)|\r(?:ho\b|ight[)\]|a])|\n(?:abla|eq)\b|\A[A-Za-z]:[\b\f\t\n\r][a-z]"
)


def is_suspect(text: str) -> bool:
    """Whether a string of valid escapes reads like a path or like LaTeX that lost its backslashes."""
    return _SUSPECT.search(text) is not None


class Backslashes:
    """The reading of one string. `before` is its raw text up to the first invalid escape, which starts `after`."""

    def __init__(self, before: str, after: str) -> None:
        tail = before[-CONTEXT:]
        path = _PATH.search(tail) if after[1:2] not in "()[]{}+*?|^,;!" else None
        self._path_from = len(before) - len(tail) + path.start() if path else None
        self._regex = not path and not re.search(r"\s", before) and bool(re.match(r"\\(?:[dDsSwW](?![a-z])|\.)", after))

    def in_path(self, position: int) -> bool:
        return self._path_from is not None and position >= self._path_from

    def read(self, position: int, before: str, token: str, following: str) -> str:
        """The meaning of the first two characters of a `TOKEN`. `following` is the character after the token."""
        pair, letter = token[:2], token[1]
        if letter == "\\":
            is_share = position == self._path_from and following.isalnum()
            is_row_break = self._path_from is None and not self._regex and following.isspace()
            return pair if is_share or is_row_break else "\\"
        if letter in "'\"/":
            return letter
        if letter not in ESCAPES or letter in "bf":
            return pair
        literal = self._in_path(before, token, following) if self.in_path(position) else self._in_text(token, following)
        if literal is None:
            raise invalid(f"The string mixes bare backslashes with {pair}, which may be an escape or not.", "ambiguous")
        return pair if literal else ESCAPES[letter]

    @staticmethod
    def _in_path(before: str, token: str, following: str) -> bool | None:
        ended = _SENTENCE.search(before.rpartition("\\")[2]) and not before.endswith((":", ".."))
        if token[2:3].islower():
            return None if ended else True
        if token[1] == "n" and (token[2:] or following.isspace()):
            return False
        return False if ended else None if token[2:] else True

    def _in_text(self, token: str, following: str) -> bool | None:
        if self._regex:
            return None
        if not token[2:3].islower():
            return bool(_TEX.fullmatch(token))
        if token[1] == "r" or following == "{" or _TEX.fullmatch(token):
            return True
        return False if token[1] == "n" else None
