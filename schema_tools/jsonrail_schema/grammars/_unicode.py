"""Character sets that come from Unicode's tables: shorthand classes, properties and case folding."""

from __future__ import annotations

from array import array
from functools import cache, lru_cache

from jsonrail_schema.grammars._expr import MAX_CODE_POINT, Chars, one_of, span

DIGIT = span("0", "9")
ASCII_SHORTHANDS = {
    "d": DIGIT,
    "w": DIGIT | span("A", "Z") | span("a", "z") | one_of("_"),
    "s": span("\t", "\r") | one_of(" "),
}
_SPACES = ASCII_SHORTHANDS["s"] | span("\u2000", "\u200a") | one_of("\xa0\u1680\u2028\u2029\u202f\u205f\u3000")
ECMA_SPACES = _SPACES | one_of("\ufeff")
PYTHON_SPACES = _SPACES | one_of("\x85")


@lru_cache(maxsize=128)
def matching(item: str) -> Chars:
    r"""The characters that an item such as `\p{Greek}` matches. Raises ValueError for an unknown one."""
    import regex

    try:
        runs = regex.compile(item + "+")
    except regex.error as error:
        raise ValueError(item) from error
    return Chars((run.start(), run.end() - 1) for run in runs.finditer(_every_character()))


@lru_cache(maxsize=1024)
def either_case(chars: Chars) -> Chars:
    """`chars` and their other cases."""
    others = _other_cases()
    # Go through whichever of the two is smaller.
    if chars.count < len(others):
        members = [code for low, high in chars.ranges for code in range(low, high + 1)]
    else:
        members = [code for code in others if code in chars]
    return chars | one_of("".join(others.get(code, "") for code in members))


@cache
def _every_character() -> str:
    return array("I", range(MAX_CODE_POINT + 1)).tobytes().decode("utf-32", "surrogatepass")


@cache
def _other_cases() -> dict[int, str]:
    """For the code of each cased character, its lower and upper case, where these are single characters."""
    cased = (chr(code) for low, high in matching(r"\p{Cased}").ranges for code in range(low, high + 1))
    return {
        ord(character): "".join(case for case in (character.lower(), character.upper()) if len(case) == 1)
        for character in cased
    }
