"""The slots of bulk work, which bound how many of its inputs are under way.

An input that waits to be asked again gives up its slot meanwhile. The next input then runs, and its fate shows whether
the trouble is the endpoint's or the first prompt's own, even if there is only one slot.
"""

from __future__ import annotations

from contextvars import ContextVar

import anyio

#: No more inputs than this wait without a slot, so that an outage does not draw all the inputs into memory.
_MOST_ASIDE = 64


class Slots:
    """The slots of one run."""

    def __init__(self, count: int) -> None:
        self.free = anyio.Semaphore(count)
        self.aside = anyio.Semaphore(_MOST_ASIDE)
        #: Inputs come back one at a time, so that new ones get their turns in between.
        self.returning = anyio.Lock()

    async def until_one_is_free(self) -> None:
        """Wait without keeping the slot, which an input that has stepped aside may need before another one comes."""
        async with self.free:
            pass

    async def take(self) -> Slot:
        await self.free.acquire()
        return Slot(self)


class Slot:
    """The slot of one input. All the calls that are made for the input share it."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._is_held = True
        #: An earlier run saw this input fail while others were answered. This run may have no others to compare with.
        self.failed_alone_before = False

    def give_back(self) -> None:
        if self._is_held:
            self._is_held = False
            self._slots.free.release()

    async def wait_aside(self, seconds: float) -> None:
        """Let another input have the slot for at least this long."""
        if not (self._is_held and self._slots.aside.value):
            await anyio.sleep(seconds)
            return
        self._slots.aside.acquire_nowait()
        try:
            self.give_back()
            await anyio.sleep(seconds)
            async with self._slots.returning:
                await self._slots.free.acquire()
                self._is_held = True
        finally:
            self._slots.aside.release()


#: The slot of the input that the current task works on.
current_slot: ContextVar[Slot] = ContextVar("slot")
