"""Where a value stands in the schema that is sent."""

from __future__ import annotations

from typing import NamedTuple

from jsonrail_schema._flattening._flat import Flat
from jsonrail_schema._rewrite._wire import Wire


class Placement(NamedTuple):
    """What a value's form depends on, besides its own schema."""

    #: The number of containers around it, on the wire.
    depth: int = 0
    #: How often a regex spells it out: an array's item appears twice, as the first and as each further one.
    copies: int = 1
    #: The containers around it, each with its form. They are tracked only while recursion is being unfolded.
    ancestors: tuple[tuple[Flat, Wire], ...] = ()

    def one_level_deeper(self) -> Placement:
        return self._replace(depth=self.depth + 1)
