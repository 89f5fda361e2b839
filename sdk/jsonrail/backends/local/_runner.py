"""What the engine asks of a forward pass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

#: The most tokens that a request feeds on trial in one step, and the most positions at which it wants logits.
MAX_DRAFT = 24
MAX_ASKS = 12


class Feed(NamedTuple):
    """Put `tokens` in a slot from position `start` on, over whatever was there, and give logits after some of them."""

    slot: int
    start: int
    tokens: list[int]
    #: Indexes into `tokens`.
    wanted: list[int]


class Runner(ABC):
    """A model and the key-value store of its slots."""

    slots: int
    #: How many prompt tokens one step takes in, which bounds the wait of the requests that are already decoding.
    chunk: int
    #: The fixed cost of a step, in tokens: what a draft can save. None if a slot cannot be cut back or copied.
    step_cost: float | None

    @abstractmethod
    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        """The wanted logits of all feeds, in order: `[wanted, vocabulary]`."""

    @abstractmethod
    def copy(self, source: int, target: int, length: int) -> None:
        """Give `target` the first `length` positions of `source`."""

    @abstractmethod
    def clear(self, slot: int) -> None:
        """Drop what a slot holds, and free what memory can be freed."""
