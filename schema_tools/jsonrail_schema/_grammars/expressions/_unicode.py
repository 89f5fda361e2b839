"""Character sets that come from Unicode's tables: shorthand classes, properties and case folding."""

from __future__ import annotations

from array import array
from collections import defaultdict
from functools import cache, lru_cache

from jsonrail_schema._grammars.expressions._expr import MAX_CODE_POINT, Chars, one_of, span

DIGIT = span("0", "9")
ASCII_SHORTHANDS = {
    "d": DIGIT,
    "w": DIGIT | span("A", "Z") | span("a", "z") | one_of("_"),
    "s": span("\t", "\r") | one_of(" "),
}
#: The characters of `str.isspace`.
WHITESPACE = (
    ASCII_SHORTHANDS["s"]
    | span("\u2000", "\u200a")
    | one_of("\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000")
)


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
    """`chars`, with the lower and upper case of each."""
    return _with_variants(chars, _other_cases())


@lru_cache(maxsize=1024)
def any_case(chars: Chars) -> Chars:
    """All that `re.IGNORECASE` takes for `chars`. That includes rarer forms, such as the final sigma."""
    return _with_variants(chars, _case_groups())


def _with_variants(chars: Chars, variants: dict[int, str]) -> Chars:
    # Go through whichever of the two is smaller.
    if chars.count < len(variants):
        members = [code for low, high in chars.ranges for code in range(low, high + 1)]
    else:
        members = [code for code in variants if code in chars]
    return chars | one_of("".join(variants.get(code, "") for code in members))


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


@cache
def _case_groups() -> dict[int, str]:
    """For the code of each cased character, all the characters whose lower case has the same upper case as its own."""
    groups: dict[str, str] = defaultdict(str)
    for character in map(chr, _other_cases()):
        # Only the dotted capital I has a longer lower case, and `re` takes the first character of that.
        groups[character.lower()[0].upper()] += character
    return {ord(character): group for group in groups.values() for character in group}
