r"""Reading the backslashes of a string, once one of them has shown that the model did not escape them.

A backslash that starts no JSON escape, as in `\sqrt` or `C:\Users`, is called bare, and is plainly text. The hard part
is the look-alikes in the same string: `\n` is a line break in "x \cdot y\nNext", but not in "\nabla" or in
"C:\Users\new".

The first bare backslash tells what kind of text this is: a path, a formula, a regex or plain text. Each look-alike is
then judged by the rules for that kind, from the characters around it. Where both readings are likely, as for the `\t`
in "\d+\t\w", the reply is an error.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from jsonrail._guard._errors import invalid
from jsonrail._types._errors import InvalidOutput

#: The character after the backslash in each short JSON escape, with what the escape stands for.
ESCAPES = {'"': '"', "\\": "\\", "/": "/", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
#: How much of the text before a backslash is looked at.
LOOKBEHIND = 260
#: A backslash with the word, the further backslashes or the one character after it.
TOKEN = re.compile(r"\\(?:[A-Za-z]{1,20}|\\{1,3}|.)", re.DOTALL)

#: The TeX commands that start like a line break or a tab.
_TEX_COMMAND = re.compile(
    r"\\(?:n(?:abla|eq|otin|ot[a-z]+eq|[lg]eq?(?:slant)?|gtr|sim|cong|prec|succ|[vV][dD]ash|su[bp]set(?:eq)?|oindent"
    r"|ew(?:line|page|command|theorem)|onumber|ormalsize|olimits|[ew]arrow|(?:[rR]ight|[lL]eft)arrow)"
    r"|t(?:imes|heta|au|anh?|o|op|ag|t|iny|ilde|frac|binom|itle|ableofcontents|oprule|h(?:erefore|ick[a-z]+|inspace)"
    r"|riangle[a-z]*|ext(?:bf|it|rm|tt|sf|sc|up|style|color|normal|width|degree|su[a-z]+|back[a-z]+|ascii[a-z]+)?))"
)
#: The TeX commands that read just as well as a line break and a word.
_TEX_COMMAND_OR_WORD = re.compile(r"\\n(?:e|eg|i|u|ot|mid|less|parallel|exists|orm|atural)")
_FORMULA_START = re.compile(r"\\(?:[a-zA-Z]{2}|[(\[])")
_REGEX_START = re.compile(r"\\(?:[dDsSwW](?![a-z])|\.)")
#: Text that ends in a path from a drive, a variable, a dot, a tilde or a server.
_ROOTED_PATH = re.compile(
    r"(?:(?<!\w)[A-Za-z]:|%\w+%|\$env:\w+|(?<![^\s\"'(])(?:\.{1,2}|~|\\\\[\w.$?-]+))"
    r"(?:\\++(?![a-z]+\{)[^\\:*?\"<>|\n]*+(?<!\s))*+\Z"
)
_RELATIVE_PATH = re.compile(r"(?<![^\s\"'(])[A-Za-z][\w.-]++(?:\\++[\w.$-]{2,}+)*+\Z")
_EXTENSION_OR_PUNCTUATION = re.compile(r"(?:\.[A-Za-z]\w{0,3}|[.,;:!?])\Z")
_LOST_BACKSLASH = re.compile(
    r"[\b\f][a-z]|\t(?:imes|heta|ext[a-z]*\{)|\r(?:ho\b|ight[)\]|a])|\n(?:abla|eq)\b|\A[A-Za-z]:[\b\f\t\n\r][a-z]"
)
#: What would be an escape in JSON, but starts a word in other text. No model means a backspace or a form feed.
_LOOK_ALIKE = re.compile(r"\\(?:[bf][A-Za-z]{0,19}|[nrt][a-z][A-Za-z]{0,18})")
#: A string of JSON or of Python's repr, in which escapes are meant as escapes.
_STRING_OF_DATA = re.compile(r"""(?:\A|[:,\[]\s*+)(["'])(?:(?!\1)[^\\\n]|\\.)*+\1(?=\s*+(?:[}\]]|,\s*+["'{\[])|\Z)""")
_ESCAPE_IN_DATA = re.compile(r"\\(?:(\\)|.)")


class _Meaning(Enum):
    TEXT = auto()
    ESCAPE = auto()
    UNCLEAR = auto()


class Backslash(NamedTuple):
    """One backslash and its surroundings, in the string as the model wrote it."""

    #: Its index in the string.
    position: int
    #: Up to `LOOKBEHIND` characters before it.
    before: str
    #: What `TOKEN` matches there.
    token: str
    #: The character after the token.
    following: str

    @property
    def letter(self) -> str:
        """The character after the backslash."""
        return self.token[1]

    @property
    def rest(self) -> str:
        """What would be left of the token if it started with an escape."""
        return self.token[2:]


def seems_to_have_lost_backslashes(text: str) -> bool:
    """Whether a string whose escapes were all valid reads like a damaged path or formula."""
    return _LOST_BACKSLASH.search(text) is not None


def look_alikes_in(texts: Iterable[str]) -> set[str]:
    r"""Return the words of a prompt, such as `\frac` or `\new`, that would pass for escapes if they were copied."""
    found: set[str] = set()
    for text in texts:
        if "\\" in text:
            plain = _STRING_OF_DATA.sub(lambda string: _ESCAPE_IN_DATA.sub(lambda e: e[1] or " ", string[0]), text)
            # If the prompt also has a line that starts with "u", then \nu may well be that line.
            words = set(_LOOK_ALIKE.findall(plain))
            found |= words - {f"\\n{word}" for word in re.findall(r"\n([a-z][A-Za-z]*)", text)}
    return found


def unclear(escape: str) -> InvalidOutput:
    return invalid(f"The string mixes bare backslashes with {escape}, which may be an escape or not.", "ambiguous")


class BareBackslashes:
    """Reads the backslashes of one string, in order. `before` is all of the string up to the first bare one."""

    def __init__(self, before: str, token: str, following: str) -> None:
        tail = before[-LOOKBEHIND:]
        rooted = relative = None
        if following != "{":  # A brace makes the token a TeX command.
            rooted = _ROOTED_PATH.search(tail)
            if not rooted and (token[1].isalnum() or token[1] in ".$"):
                relative = _RELATIVE_PATH.search(tail)
        path = rooted or relative

        #: Where the path starts that holds the first bare backslash, if it is in one.
        self._path_start = len(before) - len(tail) + path.start() if path else None
        self._has_relative_path = relative is not None
        self._is_regex = not path and not re.search(r"\s", before) and bool(_REGEX_START.match(token))
        self._is_formula = not path and bool(_FORMULA_START.match(token))
        #: Where the last real line break or tab ended. No path reaches back past it.
        self._line_start = 0

    def in_path(self, position: int, before: str) -> bool:
        """Whether this index of the string is inside a path. `before` is the text just before it."""
        line_length = position - self._line_start
        line = before[max(len(before) - line_length, 0) :]
        if _ROOTED_PATH.search(line):
            return True
        return self._is_past_path_start(position) and bool(_RELATIVE_PATH.search(line))

    def read(self, backslash: Backslash) -> str:
        """Return the text that the backslash and the character after it stand for."""
        pair, letter = backslash.token[:2], backslash.letter
        if letter in "'\"/":
            return letter
        # No model means a backspace or a form feed.
        if letter not in ESCAPES or letter in "bf":
            if self._path_start is None and _FORMULA_START.match(backslash.token):
                self._is_formula = True
            return pair

        if letter == "\\":
            meaning = self._meaning_of_doubled(backslash)
        elif backslash.following != "{" and self.in_path(backslash.position, backslash.before):
            meaning = _meaning_in_path(backslash)
        else:
            meaning = self._meaning_in_text(backslash)

        if meaning is _Meaning.UNCLEAR:
            raise unclear(pair)
        if meaning is _Meaning.TEXT:
            return pair
        if letter != "\\":
            self._line_start = backslash.position + 2
        return ESCAPES[letter]

    def _is_past_path_start(self, position: int) -> bool:
        return self._path_start is not None and position > self._path_start

    def _meaning_of_doubled(self, backslash: Backslash) -> _Meaning:
        """Two backslashes are text at the start of a network path, and where they end a row of a formula."""
        position, before, token, following = backslash
        if position == self._path_start:
            return _Meaning.TEXT
        if not self._is_formula or len(token) == 4 or before.endswith("\\\\"):
            return _Meaning.ESCAPE
        if len(token) == 3 or following.isspace() or following.isdigit() or following == "-":
            return _Meaning.TEXT
        if following == "[" or (following.isalpha() and "&" in before):
            return _Meaning.UNCLEAR
        return _Meaning.ESCAPE

    def _meaning_in_text(self, backslash: Backslash) -> _Meaning:
        r"""Judge \n, \r or \t outside a path."""
        position, before, token, following = backslash
        if self._is_regex:
            return _Meaning.UNCLEAR
        if _TEX_COMMAND.fullmatch(token):
            return _Meaning.TEXT
        if not backslash.rest[:1].islower():
            # Between two spaces, the escape may be what the sentence is about: Use \n for a break.
            stands_alone = not backslash.rest and before.endswith(" ") and following == " "
            return _Meaning.UNCLEAR if stands_alone and not self._is_formula else _Meaning.ESCAPE

        # From here on, a lower-case word follows the backslash.
        if backslash.letter == "r" or following == "{":
            return _Meaning.TEXT
        starts_line = position > 0 and position == self._line_start
        if backslash.letter == "t":
            return _Meaning.ESCAPE if starts_line else _Meaning.UNCLEAR
        if before.endswith(("\\)", "\\]", ".", ":")):
            return _Meaning.ESCAPE
        if _TEX_COMMAND_OR_WORD.fullmatch(token):
            return _Meaning.TEXT if self._is_formula and not starts_line else _Meaning.UNCLEAR
        may_be_path = (self._has_relative_path or self._is_past_path_start(position)) and before[-1:].isalnum()
        may_be_command = self._is_formula and before.endswith(" ")
        return _Meaning.UNCLEAR if may_be_path or may_be_command else _Meaning.ESCAPE


def _meaning_in_path(backslash: Backslash) -> _Meaning:
    r"""Judge \n, \r or \t after the start of a path. It begins the path's next name, or comes after the path's end."""
    _, before, _, following = backslash
    rest, is_line_break = backslash.rest, backslash.letter == "n"
    last_name = before.rpartition("\\")[2]
    has_names = "\\" in before
    seems_finished = (
        has_names and bool(_EXTENSION_OR_PUNCTUATION.search(last_name)) and not before.endswith((":", "\\.", ".."))
    )
    seems_to_go_on = following in ("\\", ".")

    is_whole_name = bool(rest) and following in ("\\", '"')
    if is_whole_name and " " not in before and not (is_line_break and seems_finished):
        # C:\dev\nLog\x has a folder nLog, or a second line that starts with Log.
        return _Meaning.UNCLEAR if is_line_break and rest.istitle() else _Meaning.TEXT

    if rest[:1].islower():
        if seems_finished and (is_line_break or not seems_to_go_on):
            return _Meaning.UNCLEAR
        # A name may hold spaces, but further lower-case words are more likely a sentence that goes on after the path.
        words_in_a_name = 1 if is_line_break else 3
        is_sentence = has_names and any(word.islower() for word in last_name.split()[words_in_a_name:])
        return _Meaning.UNCLEAR if is_sentence and not seems_to_go_on else _Meaning.TEXT

    if seems_finished:
        return _Meaning.ESCAPE
    if is_line_break:
        may_be_name = seems_to_go_on or following.isdigit() or following in "\"'_"
        return _Meaning.UNCLEAR if may_be_name else _Meaning.ESCAPE
    return _Meaning.UNCLEAR if rest else _Meaning.TEXT
