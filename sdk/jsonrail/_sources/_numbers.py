"""Reads the numbers of a text in their ordinary spellings.

One scan finds each run of digits and separators, and gives every value that the run has under some convention:
"1.234" may be both 1.234 and 1234. A sign, a percent sign or a word such as "million" beside the run belongs to the
number. A part of a number is never a number itself, so 234 is not in "1,234", and 5 is not in "-5". A second
pass joins what the scan has read apart, as in "two and a half million" or "minus 5".
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import lru_cache

import regex

from jsonrail._sources._conventions import decimal_marks
from jsonrail._sources._number_words import UNITS, scan_number_words, sum_units
from jsonrail._sources._plain_text import Span, plain
from jsonrail._sources._tokens import LETTER, Tokens, fold_word

# These multiply the number before them, which then does not count by itself. Each may have a plural "s".
_SCALE_WORDS = {
    2: "hundred",
    3: "thousand tausend tsd mila duizend тыс тысяч тысячи",
    5: "lakh",
    6: "million millionen millón millones milhão milhões milione milioni miljoen mio mln mn млн миллиона миллионов",
    7: "crore",
    9: "billion milliard milliarde milliarden miliardi miljard bilhão bilhões bn mrd mld млрд",
    12: "trillion",
}
# These may also be units, so the number counts with and without them: "5m" may be five metres.
_SCALE_SIGNS = {-2: "% \uff05 percent cent ¢", 3: "k 千 mil", 6: "m mm", 7: "cr", 9: "b", 12: "tn"}
_POWERS = {word: power for power, words in (*_SCALE_WORDS.items(), *_SCALE_SIGNS.items()) for word in words.split()}
_POWERS["per cent"] = -2
_SCALES = {fold_word(word): power for word, power in _POWERS.items()}
_MAYBE_UNITS = {fold_word(word) for words in (*_SCALE_SIGNS.values(), "per") for word in words.split()}

_WORDS = " ".join(_SCALE_WORDS.values()).split()
_SCALE = rf"""
    (?:[\ \xa0]|[\s\-](?=\L<words>))?(?i:(?P<scale>\L<scales>)s?)(?!{LETTER})
    (?:\s(?i:(?P<scale>\L<words>)s?)(?!{LETTER}))?      # "2 hundred thousand"
"""

_MINUS = r"[\-\u2212\u2013\uff0d]"
_CURRENCY = r"(?:\ ?(?:[A-Z]{0,3}\p{Sc}|[A-Z]{2,3})\ ?|\ )?"
# What follows the first number of a range. A `loose` joint may also stand between unrelated numbers.
_REST_OF_RANGE = rf"""
    (?:{_MINUS}|\ (?:to|bis|à)\ |(?<=[Bb]etween\ \S{{1,20}})\ and\ |(?P<loose>\ (?:{_MINUS}|and|or)\ ))
    {_CURRENCY}(?P<upper>\d[\d.,]{{0,20}}+)
"""
# Chinese, Japanese and Korean put units between the digits, as in "3万4000". A lone 千 may be the "kilo" of a unit.
_DIGITS_WITH_UNITS = rf"""
    (?=[\d,.]{{1,30}}+[{UNITS}])(?!\d++千(?![\d{UNITS}]))
    (?:
      (?P<part>\d{{1,9}}+(?:,\d{{3}}){{0,3}}+(?:\.\d{{1,9}})?+)(?P<part>[{UNITS}]){{1,3}}
      (?:(?<=[만억조])\ (?=\d[\d,]{{0,4}}[{UNITS}원]))?
    ){{1,8}}
    (?P<part>\d,?\d{{3}}(?!\d)|\d{{1,3}}(?![.,]?\d))?
"""
_NUMBER = regex.compile(
    rf"""
    (?=[\d.{_MINUS}])
    (?P<minus>(?<![\w%)\-]){_MINUS}(?:\p{{Sc}}|[A-Z]{{2,3}}\ ?)?)?
    (?:
      {_DIGITS_WITH_UNITS}
    | (?P<digits>
        (?<!\d[.,:/\-]?)\d{{1,3}}(?:[\ \xa0\u2009\u202f'\u2019]\d{{3}}){{1,6}}(?!\d)(?:[.,]\d+)?
      | \d+(?:(?:[.,\uff0e\u066b\u066c]|(?<=[\uff10-\uff19])\uff0c)\d+)*
      | (?<![\w.])\.\d+
      )
      (?P<exponent>[eE][+\-]?\d{{1,3}}(?!\w))?
      (?:
        {_SCALE}
      | (?<=(?P<opening>\(){_MINUS}?{_CURRENCY}[\d.,]{{1,30}})\){_SCALE}     # "$(2.5) million"
      | (?={_REST_OF_RANGE}{_SCALE})                                # "2-3 million"
      )?
    )
    """,
    regex.VERBOSE | regex.V1,
    scales=list(_POWERS),
    words=_WORDS,
)
_FRACTION = regex.compile(
    r"""
    (?:
      (?=[\d¼-¾⅐-⅞])(?<![\d/.,])(?:(?P<whole>\d{1,6})[\ \-]?)??
      (?:(?<!\d)(?P<top>\d\d?)[/\u2044](?P<bottom>\d\d?)(?![\d/])|(?P<glyph>[¼-¾⅐-⅞]))
    | \b(?i:(?:(?P<top>a|one|two|three)[\ \-])?(?P<bottom>half|third|quarter)s?)\b
    )
    (?i:(?:\ of)?(?:[\ \-]a)?[\ \-](?P<scale>\L<words>|dozen)\b)?
    """,
    regex.VERBOSE | regex.V1,
    words=_WORDS,
)
_JOINT = regex.compile(r"(?<=([ \-]and[ \-]))", regex.IGNORECASE)
_FRACTION_WORDS = {"a": 1, "one": 1, "two": 2, "three": 3, "half": 2, "third": 3, "quarter": 4}
# A mixed number has one of these denominators. In "aged 30 4/5 stars" the numbers stand apart.
_USUAL_DENOMINATORS = (2, 3, 4, 8, 16, 32, 64)
# The digits of a time of day are no numbers, apart from a full hour.
_CLOCK = regex.compile(r"(?<![\d:])[012]?\d(?:\K(?=:00))?(?::[0-5]\d){1,2}(?![.,]?\d)")
# After "or" and before a currency, the word takes an amount away that is itself positive.
_SIGN_WORD = regex.compile(r"(?P<either>\bor )?\b(?:minus|negative) (?P<either>\p{Sc})?", regex.IGNORECASE)
# Accountants write a negative amount as "(5.00)", "($1.2 million)", "5.00-", "5.00 CR" or "△500". Its size is a reading
# too, since a field such as "loss" is positive, and "(5)" is often no negative at all.
_NEGATING_END = regex.compile(rf"-(?!\S)|\ ?DR\b|(?P<bracket>{_CURRENCY}\))")
_OPENING_BRACKET = regex.compile(rf"(?<=\({_CURRENCY})")

# A hyphen that begins a line, as in "-5 apples", may be a bullet.
_BULLET = regex.compile(r"(?<=^ *)-\d+ \p{L}{3}", regex.MULTILINE)

# Each convention has a pattern for the whole number, its group separator and its decimal mark.
_CONVENTIONS = (
    (regex.compile(r"\d*\.?\d+|(?!0)\d{1,3}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d+)?"), ",", "."),
    (regex.compile(r"\d+,\d+|(?!0)\d{1,3}(?:\.\d{3})+(?:,\d+)?"), ".", ","),
)
_SIMPLE_NUMBER = regex.compile(r"[0-9]{1,30}(?:\.[0-9][0-9]?)?")
_PLAIN_SEPARATORS = str.maketrans("\uff0e\u066b\u066c\uff0c", "..,,", " \xa0\u2009\u202f'\u2019")
# A longer run of digits is data of another kind.
_MAX_LENGTH = 200


def read_numbers(text: str) -> list[Decimal]:
    """Return the values that a short text may have, if all of it is one number, apart from a currency or a unit."""
    found = list(scan_numbers(Tokens(plain(text))))
    if not found:
        return []
    start, end = min(span.start for _, span in found), max(span.end for _, span in found)
    return list(dict.fromkeys(value for value, span in found if span == (start, end)))


def scan_numbers(tokens: Tokens) -> Iterator[tuple[Decimal, Span]]:
    """Yield each reading of each number in a text, with its place."""
    text = tokens.text
    readings = [*_scan_digits(text), *scan_number_words(tokens)]
    by_end = {span.end: (value, span) for value, span in readings}
    fractions = [found for match in _FRACTION.finditer(text) for found in _read_fraction(match, by_end)]
    wholes = [span for _, span, has_parts in fractions if has_parts] + [match.span() for match in _CLOCK.finditer(text)]
    inside = {offset for start, end in wholes for offset in range(start, end)}
    readings = [(value, span) for value, span in readings if span.start not in inside]
    signs = {match.end(): match for match in _SIGN_WORD.finditer(text)}
    for value, span in [*readings, *((value, span) for value, span, _ in fractions)]:
        sign = signs.get(span.start)
        if sign:
            yield value.copy_negate(), Span(sign.start(), span.end)
        # In "ten minus five" the word is no sign either.
        if not sign or sign["either"] or sign.start() - 1 in by_end:
            yield value, span


def _scan_digits(text: str) -> Iterator[tuple[Decimal, Span]]:
    marks = decimal_marks(text)
    for match in _NUMBER.finditer(text):
        may_be_negated = _may_be_negated(match)
        if not (may_be_negated or match["upper"]) and (simple := _simple_value(match[0])) is not None:
            yield simple, Span(*match.span())
            continue
        for value, span in _read_match(match, marks):
            value = value.copy_negate() if match["minus"] else value
            yield value, span
            if may_be_negated:
                yield value.copy_negate(), span
        if match["digits"] and _simple_value(match["digits"]) is None:
            yield from _read_as_list(match)


@lru_cache(maxsize=4096)
def _simple_value(written: str) -> Decimal | None:
    """Return the value of a number such as "12" or "9.50". Most numbers are of this kind, and have just one reading."""
    return Decimal(written) if _SIMPLE_NUMBER.fullmatch(written) else None


def _read_match(match: regex.Match[str], marks: str) -> Iterator[tuple[Decimal, Span]]:
    """Yield the readings of a number without its sign."""
    if match["part"]:
        yield sum_units([part.replace(",", "") for part in match.captures("part")]), Span(*match.span())
        return
    scales = [fold_word(scale) for scale in match.captures("scale")]
    for value in _read_digits(match["digits"], marks):
        if match["exponent"]:
            value = Decimal(f"{value:f}{match['exponent']}")
        # A range rises, so the scale in "from 500 to 2 million" is not the first number's.
        is_scaled = scales and (not match["upper"] or any(0 < value < upper for upper in _read_digits(match["upper"])))
        if not is_scaled or match["loose"] or scales[-1].split()[0] in _MAYBE_UNITS:
            yield value, Span(match.start(), max(match.end("digits"), match.end("exponent")))
        if is_scaled:
            start = match.start("opening") if match["opening"] else match.start()
            yield value.scaleb(sum(_SCALES[scale] for scale in scales)), Span(start, match.end())


def _read_digits(digits: str, marks: str = ".,") -> list[Decimal]:
    """Return the values of digits and separators. Of two, only that with one of the decimal marks `marks` counts."""
    if (value := _simple_value(digits)) is not None:
        return [value]
    if len(digits) > _MAX_LENGTH:
        return []
    digits = digits.translate(_PLAIN_SEPARATORS)
    readings = {
        decimal_mark: Decimal(digits.replace(separator, "").replace(decimal_mark, "."))
        for pattern, separator, decimal_mark in _CONVENTIONS
        if pattern.fullmatch(digits)
    }
    return list(dict.fromkeys(value for mark, value in readings.items() if len(readings) == 1 or mark in marks))


def _may_be_negated(match: regex.Match[str]) -> bool:
    """Say whether a number may also stand for its opposite."""
    text, (start, end) = match.string, match.span()
    if match["minus"]:
        return bool(_BULLET.match(text, start))
    # "CR" has been taken for crore, but may mean a credit.
    if text.endswith(("△", "▲"), 0, start) or match["scale"] == "CR" or match["opening"]:
        return True
    sign = _NEGATING_END.match(text, end)
    return bool(sign and (not sign["bracket"] or _OPENING_BRACKET.match(text, start)))


def _read_as_list(match: regex.Match[str]) -> Iterator[tuple[Decimal, Span]]:
    """Read "1,2,3", or the cells of a row such as "nails,3,250" or "nails 3 250.00", as several numbers."""
    digits, start = match["digits"], match.start("digits")
    if " " in digits:
        cells = digits.split(" ")
    elif "," in digits and (_is_between_commas(match) or not _read_digits(digits)):
        cells = digits.split(",")
    else:
        return
    # No number of its own begins with a zero, so "5 000" is only five thousand.
    if any(cell[0] == "0" and cell[1:3].isdecimal() and len(cell) > 2 for cell in cells):
        return
    sign = -1 if match["minus"] else 1
    for cell in cells:
        for value in _read_digits(cell):
            yield value * sign, Span(start, start + len(cell))
        start += len(cell) + 1
        sign = 1


def _is_between_commas(match: regex.Match[str]) -> bool:
    """Say whether a number has a comma before or after it that no space follows, as in a row of a CSV file."""
    text, (start, end) = match.string, match.span()
    return text[start - 1 : start] == "," or bool(regex.match(r",\S", text, pos=end))


def _read_fraction(
    match: regex.Match[str], by_end: Mapping[int, tuple[Decimal, Span]]
) -> Iterator[tuple[Decimal, Span, bool]]:
    """Yield a fraction's value and place, and whether the numbers in it are only its parts. Those of "4/5" are not."""
    written = match["top"] or "one", match["bottom"]
    if match["glyph"]:
        written = unicodedata.normalize("NFKC", match["glyph"]).partition("\u2044")[::2]
    top, bottom = (_FRACTION_WORDS.get(fold_word(part)) or int(part) for part in written)
    is_in_words = match[0][0].isalpha()
    whole, start = Decimal(match["whole"] or 0), match.start()
    unit = _factor(match["scale"] or "")
    share = Decimal(top) / Decimal(bottom or 1)
    joint = _JOINT.match(match.string, start)
    if is_in_words and match["top"] and joint and joint.start(1) in by_end:
        whole, (start, end) = by_end[joint.start(1)]
        share *= _factor(match.string[start:end].split()[-1])  # "A million and a half" has half a million more.
    # By themselves, "a third" and "three quarters" are more often an ordinal and a count, unlike "two-thirds".
    if 0 < top < bottom and (whole or unit > 1 or not is_in_words or (match["top"] and "-" in match[0])):
        has_parts = bool(is_in_words or unit > 1 or (whole and bottom in _USUAL_DENOMINATORS))
        yield (whole + share) * unit, Span(start, match.end()), has_parts


def _factor(word: str) -> Decimal:
    """Return what a word such as "million" multiplies by, which is 1 for any other."""
    return Decimal(12) if word.lower() == "dozen" else Decimal(1).scaleb(_SCALES.get(fold_word(word), 0))
