"""The one policy on spellings that have two readings, such as "01/02/2024" and "1,234".

Such a spelling has both readings, unless the text's other spellings all follow one convention: beside "25/02/2024" the
day comes first, and beside "9.50" a comma groups digits. A lookup accepts any reading that is left. Whoever has to turn
a spelling into one value refuses it if two are left.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from decimal import Decimal

# Only one of the two marks can be the decimal mark here: it stands before cents, or the other groups the digits.
_DECIMAL_MARKS = {
    mark: re.compile(
        rf"(?<![\d.,])(?:\d+{this}\d\d(?![.,]?\d| ?(?:Uhr|h)\b)|\d{{1,3}}{other}\d{{3}}(?:{this}\d|{other}\d{{3}}\b))"
    )
    for mark, this, other in ((".", r"\.", ","), (",", ",", r"\."))
}
_DECIMAL_COMMA = re.compile(r"(?<![\d,])\d+,\d\d?(?![\d,])")


def decimal_marks(text: str) -> str:
    """Return the marks that may be the decimal mark of a text's ambiguous numbers."""
    return "".join(mark for mark, pattern in _DECIMAL_MARKS.items() if pattern.search(text)) or ".,"


def common_orders(orders_of_dates: Iterable[Collection[str]]) -> set[str]:
    """Return the orders of day, month and year in which all of some dates can be read. There may be none."""
    return set.intersection(*map(set, orders_of_dates))


def likely_numbers(spelling: str, readings: list[Decimal], text: str) -> list[Decimal]:
    """Narrow down the readings of a number that a model wrote while it read `text`."""
    if len(readings) == 2 and max(readings, key=abs) == min(readings, key=abs) * 1000:
        fraction, whole = sorted(readings, key=abs)
        # Nobody writes 3 as "3.000", and a model's "1,234" is a fraction only beside other decimal commas.
        if fraction == int(fraction) or ("," in spelling and not _DECIMAL_COMMA.search(text)):
            return [whole]
    # An integer field fits only one reading of "3.142", but a model that did not copy this meant a fraction.
    if re.fullmatch(r"-?\d+\.\d{3}", spelling) and spelling not in text:
        return [number for number in readings if number == Decimal(spelling)]
    return readings
