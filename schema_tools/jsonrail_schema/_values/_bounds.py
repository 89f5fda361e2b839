"""A limit on a number, from one side."""

from __future__ import annotations

from decimal import Decimal
from typing import NamedTuple

from jsonrail_schema._values._values import Number, exact_decimal


class Bound(NamedTuple):
    value: Number
    exclusive: bool

    @property
    def exact(self) -> Decimal:
        return exact_decimal(self.value)


def bounds_of(inclusive: Number | None, exclusive: Number | None) -> tuple[Bound, ...]:
    """The bounds that a pair of keywords sets, such as `minimum` and `exclusiveMinimum`."""
    bounds = []
    if inclusive is not None:
        bounds.append(Bound(inclusive, exclusive=False))
    if exclusive is not None:
        bounds.append(Bound(exclusive, exclusive=True))
    return tuple(bounds)
