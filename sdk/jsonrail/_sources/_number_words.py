"""Reads numbers that are written in words, such as "twenty-one", "dreihundert" or "三百二十"."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal

import regex

from jsonrail._sources._plain_text import Span
from jsonrail._sources._tokens import Tokens

# Common words tell a text's language. Without that, "once" and "due" in English would be read as 11 and 2.
_COMMON_WORDS = {
    "en": "the and of to is for with it at on you was",
    "de": "der die das und ist nicht mit ein für ich",
    "es": "el los las y es por con para una del",
    "fr": "le les et est des une pour dans je du",
    "it": "il di che è per gli della sono con ho",
    "nl": "het een en van niet voor met ik zijn op",
    "pt": "os não uma com para é do da em são",
}
# A text of so few tokens may lack common words, and still be in any of the languages.
_SHORT_TEXT = 4
_ENGLISH_EXTRAS = {"dozen": Decimal(12), "twice": Decimal(2), "half": Decimal("0.5")}

_UNIT_POWERS = {"十": 1, "百백": 2, "千천": 3, "万萬만": 4, "亿億억": 8, "兆조": 12}
_UNIT_VALUES: dict[str, int] = {unit: 10**power for units, power in _UNIT_POWERS.items() for unit in units}
#: The characters that multiply what stands before them, in Chinese, Japanese and Korean.
UNITS = "".join(_UNIT_VALUES)
# The units of a number that has digits have been read with those.
_CHINESE_NUMBER = regex.compile(rf"(?<!\d ?[{UNITS}]{{0,2}})[\u3007零一二两兩三四五六七八九十百千万萬亿億]{{1,40}}")


class _Word:
    """A token in the form that text2num reads."""

    def __init__(self, key: str) -> None:
        self._key = key

    def text(self) -> str:
        return self._key

    def nt_separated(self, previous: object) -> bool:
        return False

    def not_a_number_part(self) -> bool:
        # In speech "o" is a zero, but in writing it is a letter.
        return self._key == "o"


def scan_number_words(tokens: Tokens) -> Iterator[tuple[Decimal, Span]]:
    """Yield the value and the place of each number that is written in words."""
    counts = Counter(tokens.keys)
    for language in _languages(counts):
        yield from _scan_language(tokens, language)
    if not counts.keys().isdisjoint(_ENGLISH_EXTRAS):
        yield from _scan_english_extras(tokens)
    for match in _CHINESE_NUMBER.finditer(tokens.text):
        yield Decimal(read_chinese_numeral(match[0])), Span(*match.span())


def _languages(counts: Counter[str]) -> list[str]:
    """Return English, and the text's own language if that is another."""
    scores = {language: sum(counts[word] for word in words.split()) for language, words in _COMMON_WORDS.items()}
    best = max(scores.values())
    if best == 0 and counts.total() > _SHORT_TEXT:
        return ["en"]
    return [language for language, score in scores.items() if language == "en" or score == best]


def _scan_language(tokens: Tokens, language: str) -> Iterator[tuple[Decimal, Span]]:
    from text_to_num import find_numbers

    keys = tokens.keys
    words = {key: _Word(key) for key in set(keys)}
    for number in find_numbers([words[key] for key in keys], language, 0):
        first, value = number.start, Decimal(repr(number.value))
        before = "".join(keys[max(first - 2, 0) : first]).removesuffix(")")
        # The "million" of "2.5 million" or "(2.5) million" has been read with its digits.
        if before[-1:].isdecimal() and value >= 100 and number.end == first + 1:
            continue
        if keys[number.end : number.end + 1] == ["dozen"]:
            yield value * 12, tokens.span(first, number.end + 1)
        yield value, tokens.span(first, number.end)


def _scan_english_extras(tokens: Tokens) -> Iterator[tuple[Decimal, Span]]:
    for index, key in enumerate(tokens.keys):
        if key in _ENGLISH_EXTRAS:
            yield _ENGLISH_EXTRAS[key], tokens.span(index, index + 1)


def read_chinese_numeral(numeral: str) -> int:
    """Read a numeral with units, such as 三百二十 for 320, or one with only digits, such as 二零二四 for 2024."""
    digits = [part if part in UNITS else str(int(unicodedata.numeric(part, 2))) for part in numeral]  # 两 has no value.
    return int("".join(digits) if all(map(str.isdecimal, digits)) else sum_units(digits))


def sum_units(parts: Sequence[str]) -> Decimal:
    """Add up numbers and `UNITS`. The largest unit multiplies what stands before it, and the rest is added."""
    units = [_UNIT_VALUES.get(part, 0) for part in parts]
    if not any(units):
        return max(map(Decimal, parts), default=Decimal(0))
    unit = max(units)
    index = units.index(unit)
    rest = sum_units(parts[index + 1 :])
    # A last digit straight after a unit counts in the next lower unit: 三百五 is 350.
    if units[index + 1 :] == [0] and len(parts[-1]) == 1:
        rest *= unit // 10
    return (sum_units(parts[:index]) or 1) * unit + rest
