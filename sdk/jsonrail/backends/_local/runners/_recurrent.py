"""The runner for hybrids: another runner attends and holds the keys, and this one adds a recurrent state to each slot.

A state cannot be cut back as keys can, so a slot saves it at a few positions, its *checkpoints*. To take back tokens,
the engine goes back to the last checkpoint before them, and feeds the tokens from there again. A slot keeps:

- the start and the end of its last feed, and the start of that feed's draft;
- the last two multiples of `spacing`, which bound the cost of a detour;
- its last two bookmarks, where its prompt parted from those of other requests. These are the prefix cache.

With a spacing of 64, a shared prefix of 150 tokens, and a last feed of two tokens and a draft of three:

    0 ············ 150 ······ 256 ······ 320 ······ 340  342  345
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor

from jsonrail.backends._local.runners._mixers import Mixer, Segment, State
from jsonrail.backends._local.runners._runner import Feed, Runner

# A slot has up to seven checkpoints, and a pass adds two before it drops any.
_STATES_PER_SLOT = 9
# The states may take this share of a GPU's free memory. The rest is for keys, values and the work of a step.
_STATE_SHARE = 0.5
# A mixer gets no more tokens at once, so these also bound the memory of its scan.
_CPU_SPACING = 64
_GPU_SPACING = 256
# A CPU is fastest on as many of a mixer's states as stay in its cache. A GPU is fastest on all of them at once.
_CPU_BATCH_BYTES = 2**20


@dataclass
class _Slot:
    #: The state after so many tokens.
    checkpoints: dict[int, State]
    #: The positions that other requests may share, in order. The slot may not have reached the last one yet.
    bookmarks: list[int] = field(default_factory=list)


class Recurrent(Runner):
    """Runs the passes of `attention` with a state for each slot in the model's `mixers`.

    `attention` must put the feeds in one row, in order and without padding, and run the model's own code on it.
    """

    def __init__(self, attention: Runner, mixers: Sequence[Mixer]) -> None:
        self.slots, self.chunk, self.step_cost = attention.slots, attention.chunk, attention.step_cost
        self._attention = attention
        self._mixers = mixers
        self._empty: State = {mixer: mixer.empty for mixer in mixers}
        self._slots = [_Slot({0: self._empty}) for _ in range(self.slots)]
        on_cpu = all(tensor.is_cpu for tensor in mixers[0].empty.values())
        self._spacing = _CPU_SPACING if on_cpu else _GPU_SPACING
        self._batch_size = max(_CPU_BATCH_BYTES // _state_bytes(mixers[:1]), 1) if on_cpu else self.slots

    def forward(self, feeds: Sequence[Feed]) -> Tensor:
        states = [self._states_along(feed) for feed in feeds]
        batches = self._batches(states)
        with ExitStack() as stack:
            for mixer in self._mixers:
                stack.enter_context(mixer.running_on(batches))
            logits = self._attention.forward(feeds)
        # A pass that fails has changed no checkpoint, so its feeds can be run again.
        for feed, new_states in zip(feeds, states, strict=True):
            self._save(feed, new_states)
        return logits

    def has_room(self, lengths: Mapping[int, int]) -> bool:
        return self._attention.has_room(lengths)

    def resume_point(self, slot: int, length: int) -> int:
        return max(position for position in self._slots[slot].checkpoints if position <= length)

    def bookmark(self, slot: int, position: int) -> None:
        own = self._slots[slot]
        earlier = [each for each in own.bookmarks if each < position and each in own.checkpoints]
        own.bookmarks = [*earlier[-1:], position]

    def copy(self, source: int, target: int, length: int) -> None:
        self._attention.copy(source, target, length)
        checkpoints = self._slots[source].checkpoints
        shared = {position: state for position, state in checkpoints.items() if position <= length}
        self._slots[target] = _Slot(shared, list(self._slots[source].bookmarks))

    def clear(self, slot: int) -> None:
        self._attention.clear(slot)
        self._slots[slot] = _Slot({0: self._empty})

    def _states_along(self, feed: Feed) -> dict[int, State]:
        """The state at the feed's start, and an unfilled one at each later position that may become a checkpoint."""
        slot = self._slots[feed.slot]
        stops = {*range(0, feed.end, self._spacing), *slot.bookmarks, _draft_start(feed), feed.end}
        later: dict[int, State] = {stop: {} for stop in sorted(stops) if feed.start < stop <= feed.end}
        return {feed.start: slot.checkpoints[feed.start]} | later

    def _batches(self, states: Sequence[dict[int, State]]) -> list[list[Segment]]:
        """Cut each feed at its states. The first segments of all feeds come first, batched by their length."""
        alike: defaultdict[tuple[int, int], list[Segment]] = defaultdict(list)
        row = 0
        for along in states:
            for turn, (start, end) in enumerate(pairwise(along)):
                alike[turn, end - start].append(Segment(slice(row, row + end - start), along[start], along[end]))
                row += end - start
        size = self._batch_size
        return [alike[key][first : first + size] for key in sorted(alike) for first in range(0, len(alike[key]), size)]

    def _save(self, feed: Feed, new_states: dict[int, State]) -> None:
        slot = self._slots[feed.slot]
        states = {position: state for position, state in slot.checkpoints.items() if position < feed.start} | new_states
        multiple = feed.end - feed.end % self._spacing
        kept = {0, *slot.bookmarks, multiple - self._spacing, multiple, feed.start, _draft_start(feed), feed.end}
        slot.checkpoints = {position: state for position, state in states.items() if position in kept}


def slots_that_fit(mixers: Sequence[Mixer], device: torch.device) -> int:
    """For how many slots a CUDA device has room. A state takes tens of megabytes, however short its request is."""
    torch.cuda.empty_cache()
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return max(int(free_bytes * _STATE_SHARE) // (_STATES_PER_SLOT * _state_bytes(mixers)), 1)


def _state_bytes(mixers: Sequence[Mixer]) -> int:
    """The size of one sequence's state in these mixers."""
    return sum(tensor.nbytes for mixer in mixers for tensor in mixer.empty.values())


def _draft_start(feed: Feed) -> int:
    """The first logits are wanted after the last token that is certain. What follows it may be taken back."""
    return feed.start + feed.wanted[0] + 1 if feed.wanted else feed.end
