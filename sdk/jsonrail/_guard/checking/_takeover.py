"""Letting the builder of a coerced value take the place of the one that read the reply.

The first builder stopped showing the value at its first broken rule. The second has been fed the whole coerced value.
For `["ebb", "Flood"]`, the first has announced `/0`, so the second's events go on from `/1`. If the coercion changes
what has been shown, they start over after a `Restart`.
"""

from __future__ import annotations

from dataclasses import replace

from jsonrail._guard.checking._builder import Builder, Partial
from jsonrail._guard.checking._coercion import Reading
from jsonrail._guard.checking._frames import events_of
from jsonrail._types._events import Event, Repair, Restart, ValueDone


def take_over(new: Builder, old: Builder, reading: Reading, pointer: str, start: int) -> None:
    """Make the events, repairs and positions of `new` continue those of `old`.

    `pointer` and `start` are the pointer of the document and its offset in the reply.
    """
    new.events = old.events + _events_to_catch_up(new.events, old.partial(), reading, pointer)
    new.revision += old.revision

    # The new builder saw no text, so its only repairs are the quoted values that it left out.
    left_out = [replace(repair, offset=start) for repair in new.repairs]
    coerced = [Repair("coerced", start, pointer + where, written) for where, written in reading.coercions]
    new.repairs = old.repairs + coerced + left_out

    values_may_have_moved = reading.changes_root or left_out
    if not values_may_have_moved:
        finished = [event for event in events_of(reading.value, pointer) if type(event) is ValueDone]
        scalars = {event.pointer for event in finished if not isinstance(event.value, dict | list)}
        new.positions = {where: place for where, place in old.positions.items() if where in scalars}


def _events_to_catch_up(events: list[Event], shown: Partial, reading: Reading, pointer: str) -> list[Event]:
    if shown.value is None:
        return events
    announced = [
        event
        for event in events_of(shown.value, pointer)
        if type(event) is ValueDone and event.pointer not in shown.open_pointers
    ]
    indexes = [index for index, event in enumerate(events) if type(event) is ValueDone][: len(announced)]
    if reading.changes_root or [events[index] for index in indexes] != announced:
        return [Restart("The JSON had the wrong shape, and was read anew.", pointer), *events]
    return events[indexes[-1] + 1 :] if indexes else events
