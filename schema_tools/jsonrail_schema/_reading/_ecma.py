r"""Translate an ECMA-262 regex, the dialect of JSON Schema's `pattern`, into the syntax of the `regex` package.

The two dialects mostly agree, so the pattern is cut into tokens and only those that differ are replaced. In ECMA-262,
`\d`, `\w` and `\b` know only ASCII, `.` excludes four line breaks, and `$` does not match before a last newline. So
`^\d+$` becomes `^[0-9]+\Z`. Spellings from other dialects that real schemas use, such as `\x{41}`, are accepted too.
"""

from __future__ import annotations

import re

_WORD = "0-9_A-Za-z"
_SPACE = r"\t-\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff\u2000-\u200a"
#: What each shorthand stands for, written as the inside of a class.
_SHORTHANDS = {
    r"\d": "0-9",
    r"\w": _WORD,
    r"\s": _SPACE,
    r"\D": r"\x00-/:-\U0010ffff",
    r"\W": r"\x00-/:-@\[-\^`\{-\U0010ffff",
    r"\S": r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e\u2030-\u205e"
    r"\u2060-\u2fff\u3001-\ufefe\uff00-\U0010ffff",
}
#: Tokens that are replaced as a whole where they stand outside a class.
_REPLACEMENTS = {
    r"\b": r"(?a:\b)",
    r"\B": r"(?a:\B)",
    r"\z": r"\Z",
    r"\Z": r"\Z",
    r"\A": r"\A",
    "[^]": r"[\x00-\U0010ffff]",
    "[]": "(?!)",
    # A bare brace is text. To `regex`, "a{e}" would ask for a fuzzy match.
    "{": r"\{",
}
_NOT_A_LINE_BREAK = r"[^\n\r\u2028\u2029]"

_SURROGATE_PAIR = r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_ESCAPE = "|".join(
    (
        _SURROGATE_PAIR,
        r"\\[ux]\{[0-9a-fA-F]{1,6}\}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\x[0-9a-fA-F]{2}",  # a character by its code
        r"\\c[A-Za-z]",  # a control character
        r"\\[pP](?:\{[^{}]*\}|[A-Z])",  # a Unicode property
        r"\\k<\w+>",  # a named backreference
        r"\\.",
    )
)
_POSIX_CLASS = r"\[:\^?[a-z]+:\]"
_CLASS = rf"(?P<class>\[(?:\\.|{_POSIX_CLASS}|[^\]\\])*+\])"
_COUNT = r"\{(?:(?P<least>\d+)(?:,\d*)?|,\d+)\}"
#: One token of a pattern. A whole class is one token, and the group "least" is the minimum of a counted repeat.
TOKEN = re.compile(f"{_ESCAPE}|{_CLASS}|{_COUNT}|.", re.DOTALL)
_CLASS_TOKEN = re.compile(f"{_ESCAPE}|{_POSIX_CLASS}|.", re.DOTALL)
_INLINE_FLAGS = re.compile(r"\(\?([a-z]+)[:)]")


def translate(pattern: str) -> str:
    """The same regex for the `regex` package."""
    flags = "".join(_INLINE_FLAGS.findall(pattern))
    return "".join(_translate_token(match, flags) for match in TOKEN.finditer(pattern))


def _translate_token(match: re.Match[str], flags: str) -> str:
    token = match[0]
    if token in _REPLACEMENTS:
        return _REPLACEMENTS[token]
    if token in _SHORTHANDS:
        return f"[{_SHORTHANDS[token]}]"
    if match["class"]:
        return _translate_class(token[1:-1])
    if token.startswith("\\") and len(token) > 1:
        return _translate_escape(token)
    if token == "$" and "m" not in flags:
        return r"\Z"
    if token == "." and "s" not in flags:
        return _NOT_A_LINE_BREAK
    return token


def _translate_class(body: str) -> str:
    parts = ["[^" if body.startswith("^") else "["]
    tokens = _CLASS_TOKEN.findall(body.removeprefix("^"))
    for index, token in enumerate(tokens):
        neighbours = tokens[max(index - 1, 0) : index + 2]
        # A hyphen beside a shorthand, as in [\w-.], is text and makes no range.
        if token == "[" or (token == "-" and _SHORTHANDS.keys() & neighbours):
            parts.append("\\" + token)
        elif token in _SHORTHANDS:
            parts.append(_SHORTHANDS[token])
        elif token.startswith("\\"):
            parts.append(_translate_escape(token))
        else:
            parts.append(token)
    return "".join(parts) + "]"


def _translate_escape(token: str) -> str:
    letter, argument = token[1], token[2:]
    if not argument:
        # An escaped letter that has no meaning stands for itself.
        return letter if letter.isalpha() and letter not in "bfnrtv" else token
    if letter in "ux" and argument.startswith("{"):
        return rf"\U{int(argument[1:-1], 16):08x}"
    if re.fullmatch(_SURROGATE_PAIR, token):
        return bytes.fromhex(token.replace(r"\u", "")).decode("utf-16-be")
    if letter == "c":
        return rf"\x{ord(argument) % 32:02x}"
    if letter == "k":
        return f"(?P={argument[1:-1]})"
    return token
