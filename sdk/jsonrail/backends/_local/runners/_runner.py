"""The interface between the engine and a model: tokens go into slots of a key-value cache, and logits come out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

    from jsonrail.backends._local.runners._images import EncodedImages

#: The most tokens that a request feeds as a draft in one step, and the most positions at which it wants logits.
MAX_DRAFT = 24
MAX_PICKS = 12
#: A GPU computes about this many tokens in the time that it takes to read the weights.
GPU_STEP_COST = 256.0


class Feed(NamedTuple):
    """Put `tokens` in a slot from position `start` on, over whatever was there, and give logits after some of them."""

    slot: int
    start: int
    tokens: list[int]
    #: The indexes of the tokens after which logits are wanted.
    wanted: list[int]
    #: The images of the slot's prompt. Feeds that have some go through `run_feeds`.
    images: EncodedImages | None = None

    @property
    def end(self) -> int:
        """The position after the last token."""
        return self.start + len(self.tokens)

    @property
    def positions(self) -> range:
        """The positions that the model is told. After an image they may differ from the places in the slot."""
        shift = self.images.shift if self.images else 0
        return range(self.start + shift, self.end + shift)

    @property
    def has_image(self) -> bool:
        """Whether the feed starts before its prompt's images end. Its pass cannot then be replayed from a graph."""
        return self.images is not None and self.start < self.images.length


class Runner(ABC):
    """A model, and a key-value cache that holds one sequence in each of its slots."""

    slots: int
    #: How many prompt tokens one step takes in, which bounds the wait of the requests that are already decoding.
    chunk: int
    #: The fixed cost of a step, counted in tokens, which is what a right draft saves. It is `None` for a runner whose
    #: slots cannot be cut back or copied, and which therefore gets neither drafts nor prefix caching.
    step_cost: float | None
    #: `forward` returns as soon as the device has been given the pass.
    is_asynchronous = False

    @abstractmethod
    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        """Run one pass, and return the wanted logits of all feeds in order, as `[wanted, vocabulary]`."""

    def has_room(self, lengths: Mapping[int, int]) -> bool:
        """Whether the slots in `lengths` can hold that many tokens each, while the other slots keep what they hold.

        One slot alone always has room for a whole context.
        """
        return True

    def resume_point(self, slot: int, length: int) -> int:
        """How many of a slot's first `length` positions can be kept. A feed or a copy must start from such a point.

        Keys and values can be cut anywhere, but a recurrent state only where it was saved.
        """
        return length

    def bookmark(self, slot: int, position: int) -> None:  # noqa: B027
        """Note that later requests may share this much of the slot's new request, so it should be a resume point."""

    @abstractmethod
    def copy(self, source: int, target: int, length: int) -> None:
        """Give `target` the first `length` positions of `source`."""

    @abstractmethod
    def clear(self, slot: int) -> None:
        """Drop what a slot holds, and free what memory can be freed."""
