"""Telling repetitive data from a model that is stuck.

The two look the same until the data ends, so the question is how long to wait. A loop is first noticed after
`limits.repetition` characters, and a repeated word or phrase is stopped there. A loop may go on longer where there is
reason to think that it is data:

- It is made of rows: records, lines of a file or a table, or items that cannot be free text. Rows get three limits,
  but at most 400 repeats, since a short row such as `0, ` costs a token for each character. Up to 400
  short numbers pass however they are grouped and indented.
- The schema asks for more, or has a bound that will end the loop before long.
- The prompt repeats the same thing, and the loop has not yet repeated it more often.
- It may be base64, which gets eight limits.

So fifty times `{"item": "Water", "price": 0.89}` passes if the list has `maxItems`, or if the prompt has fifty lines
of `WATER 0,89`. With neither, the reply is stopped after 1,800 characters.
"""

from __future__ import annotations

import re
from collections import Counter
from functools import cached_property

from jsonrail._guard._document import Document
from jsonrail._guard.replies._loops import Loop
from jsonrail._types._guard_options import GuardOptions

#: Rows may repeat this many times longer than a phrase.
_ROW_FACTOR = 3
#: By default this makes 400 rows, which allows a value for each day of a year.
_ROWS_PER_LIMIT = 2 / 3
#: Base64 may repeat this many times longer than a phrase. A run of one letter takes few tokens.
_BASE64_FACTOR = 8
#: Base64 that is wrapped has lines of at least this length.
_BASE64_LINE = 60
#: A schema's bound counts if a loop would reach it within this many times its usual allowance.
_BOUND_FACTOR = 32
#: A list of numbers, such as an embedding, may repeat up to its `maxItems` if that is no more than this.
_MAX_NUMBERS = 65_536
#: A matrix with up to this many columns may have as many equal rows.
_MAX_SQUARE = 64
#: A loop may seem this many units longer than it is, since what leads up to it often looks like its end.
_SLACK = 2

#: Repeated bytes give one letter, or groups of four characters. A capital or a digit tells a group from a word.
_BASE64 = re.compile(r"[A-Za-z/]|(?=.*[A-Z]|.*//|.*\d.*[a-z]|.*[a-z].*\d)(?:[A-Za-z0-9+/_-]|\\[nr/]){4,}+")
_LINE_BREAK = re.compile(r"(?:\\r)?\\n")
#: What a matrix holds: a number, a literal, or a string of a character or two.
_CELL = r'(?:[-+.\deE]+|true|false|null|"[^"]{0,2}")'
_MATRIX_ROW = re.compile(rf"\[\s*{_CELL}(?:\s*,\s*{_CELL})*\s*\]")
_SHORT_NUMBER = re.compile(r"-?\d{1,2}(?:\.\d{1,2})?")
_BETWEEN_CELLS = re.compile(r"[\s,\[\]]+")
_ROW_END = re.compile(r"\n|\\n|[}\]]")
_WHITESPACE = re.compile(r"(?:\s|\\[nrt])*")
_KEY = re.compile(r'"[^"]*"\s*:')
_BETWEEN_VALUES = re.compile(r"""\\[nrt"]|["\n\t,;|{}\[\]]""")
_UNICODE_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
_ZERO_FRACTION = re.compile(r"(?<=\d)\.0+\b")
#: A number, a Latin word, or one letter of another script, which may have no spaces.
_WORD = re.compile(r"[0-9]+|[a-z]+|[^\W_]")


class RepetitionRules:
    """Decides whether the loops of one reply may go on."""

    def __init__(self, options: GuardOptions) -> None:
        self._options = options
        self._limit = options.limits.repetition

    def allows_in_prose(self, loop: Loop) -> bool:
        """Judge a loop in reasoning, or in the prose around an answer. Either may hold a draft of the data."""
        return self._is_within_allowance(loop, is_rows=_is_rows(loop.unit))

    def allows_in_text(self, loop: Loop) -> bool:
        """Judge a loop in text that is part of the answer."""
        if loop.end - loop.start < _BASE64_FACTOR * self._limit and _is_base64(loop.unit):
            return True
        return self.allows_in_prose(loop)

    def allows_in_language(self, loop: Loop, count: int) -> bool:
        """Judge a loop in the text of a regex or grammar whose counts may ask for this many repeats."""
        return loop.end - loop.start <= (count + _SLACK) * len(loop.unit) or self.allows_in_text(loop)

    def allows_in_document(self, loop: Loop, document: Document) -> bool:
        """Judge a loop that ends inside a JSON document."""
        # The first unit may reach back over the start of the string or array that the rest lies in.
        since = loop.start + len(loop.unit)
        string_start = document.parser.string_start
        if string_start is not None and string_start <= since:
            extent = document.builder.string_extent()
            factor = _BASE64_FACTOR if _is_base64(loop.unit) else _factor(is_rows=_is_rows(loop.unit))
            if extent.size <= extent.minimum or self._is_near(extent.maximum, factor):
                return True
            return self.allows_in_text(loop)

        array = document.builder.array_extent(since)
        if array is None:
            # A loop that began before this document repeats whole documents, as the spans of a tagged reply do.
            return self._is_within_allowance(loop, is_rows=since < document.start)
        if array.size <= array.minimum:
            return True
        is_rows = array.holds_labels or "}" in loop.unit or "]" in loop.unit
        if array.maximum is not None:
            is_numeric = not any(char.isalpha() for char in loop.unit)
            if is_numeric and array.maximum <= _MAX_NUMBERS:
                return True
            if self._is_near(array.maximum * len(loop.unit), _factor(is_rows=is_rows)):
                return True
        return self._is_within_allowance(loop, is_rows=is_rows)

    def _is_near(self, bound: int | None, factor: int) -> bool:
        """Whether a bound of this many characters is worth waiting for, where a loop gets `factor` limits anyway."""
        return bound is not None and bound <= _BOUND_FACTOR * factor * self._limit

    def _is_within_allowance(self, loop: Loop, *, is_rows: bool) -> bool:
        length = loop.end - loop.start
        max_rows = _ROWS_PER_LIMIT * self._limit
        if is_rows and length < min(_ROW_FACTOR * self._limit, max_rows * len(loop.unit)):
            return True
        numbers = _count_short_numbers(loop.unit)
        if is_rows and numbers and length * numbers < max_rows * len(loop.unit):
            return True
        repeats = self._prompt.repeats_of(loop.unit)
        if is_rows:
            repeats = max(repeats, self._prompt.equal_lines, _columns(loop.unit))
        return repeats > 1 and length <= (repeats + _SLACK) * len(loop.unit)

    @cached_property
    def _prompt(self) -> _PromptCounter:
        texts = dict.fromkeys(self._options.prompt)
        source = self._options.source
        # The source is usually a part of the prompt, and must not be counted twice.
        if source and not any(source.text in text for text in texts):
            texts[source.text] = None
        return _PromptCounter("\n".join(texts), self._limit)


class _PromptCounter:
    """Counts how often the prompt has what a loop repeats, although it spells it in another way."""

    def __init__(self, text: str, limit: int) -> None:
        self._text = text
        self._limit = limit
        self._words = _as_words(text)
        self._repeats: dict[str, int] = {}

    @cached_property
    def equal_lines(self) -> int:
        """How often the commonest line comes. The rows made from it may share no word with it, if translated."""
        lines = Counter(line.strip() for line in self._text.splitlines())
        return max((count for line, count in lines.items() if _WORD.search(line.casefold())), default=0)

    def repeats_of(self, unit: str) -> int:
        """Return how many repeats of the unit the prompt accounts for."""
        if unit not in self._repeats:
            self._repeats[unit] = max(self._verbatim_repeats(unit), self._repeats_of_values(unit))
        return self._repeats[unit]

    def _verbatim_repeats(self, unit: str) -> int:
        """Count the repeats in long runs of the unit itself, such as a ruler."""
        per_run = self._limit // 4 // len(unit) + 2
        runs = self._text.count(unit * per_run)
        return (runs + 1) * per_run if runs else 0

    def _repeats_of_values(self, unit: str) -> int:
        """Find the most repeats for which the prompt has a third of the unit's values, by their length.

        A row may also have values that the model worked out, such as a category, so not all can be asked for. And one
        short value, such as a quantity of 1, is common in any prompt, so that is not enough.
        """
        values = _values(unit)
        sizes = {value: count * len(value.replace(" ", "")) for value, count in values.items()}
        repeats = {value: self._words.count(value) // count for value, count in values.items()}
        needed = sum(sizes.values()) / 3
        for value in sorted(values, key=repeats.__getitem__, reverse=True):
            needed -= sizes[value]
            if needed <= 0:
                return repeats[value]
        return 0


def _as_words(text: str) -> str:
    """Reduce text to its words and numbers, each between its own two spaces, so that a search finds whole ones."""
    words = _WORD.findall(_ZERO_FRACTION.sub("", text.casefold()))
    return "".join(f" {word} " for word in words)


def _values(unit: str) -> Counter[str]:
    """Return the values in one cycle of a loop, as words: the cells of a row, or the members of a record."""

    def count_in(text: str) -> Counter[str]:
        text = _UNICODE_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
        return Counter(map(_as_words, _BETWEEN_VALUES.split(_KEY.sub(",", text))))

    if not _BETWEEN_VALUES.search(unit):
        return Counter()
    # The unit may start and end inside a value. Those broken values are the same in both counts, and cancel out.
    values = count_in(unit * 3) - count_in(unit * 2)
    del values[""]
    return values


def _factor(*, is_rows: bool) -> int:
    return _ROW_FACTOR if is_rows else 1


def _is_rows(unit: str) -> bool:
    """Whether text repeats lines or records that are not blank."""
    twice = unit * 2  # The unit may start inside an escape.
    is_blank = _WHITESPACE.fullmatch(unit) or _WHITESPACE.fullmatch(_rotated(unit))
    return not is_blank and _ROW_END.search(twice) is not None


def _count_short_numbers(unit: str) -> int:
    """Return how many numbers such as 0 or 0.0 one cycle of a list or matrix has, or 0 if it has anything else."""
    if "," not in unit:
        return 0
    # The unit may start inside a number, so it is turned to start at a comma.
    before, comma, after = unit.partition(",")
    cells = _BETWEEN_CELLS.sub(" ", comma + after + before).split()
    return len(cells) if all(map(_SHORT_NUMBER.fullmatch, cells)) else 0


def _columns(unit: str) -> int:
    """Return the width of a matrix's row, which is a JSON list or a line of numbers, or 0 for any other unit."""
    values = _values(unit)
    if unit.count("]") == 1 and "}" not in unit and (row := _MATRIX_ROW.search(unit * 2)):
        width = row[0].count(",") + 1
    elif all(value.replace(" ", "").isdigit() for value in values):
        width = values.total()
    else:
        return 0
    return width if width <= _MAX_SQUARE else 0


def _is_base64(unit: str) -> bool:
    """Whether repeated bytes could give this unit. Words such as "Hello" or "Thanks\\n" have the wrong length."""
    for start in range(min(len(unit), 4)):  # The unit may start inside the escapes of a line break.
        text = unit[start:] + unit[:start]
        if _BASE64.fullmatch(text):
            letters, line_breaks = _LINE_BREAK.subn("", text.replace("\\/", "/"))
            has_whole_groups = len(letters) == 1 or len(letters) % 4 == 0
            if has_whole_groups and len(letters) >= _BASE64_LINE * line_breaks:
                return True
    return False


def _rotated(unit: str) -> str:
    """Start the unit one character later, in case it starts inside an escape."""
    return unit[1:] + unit[0]
