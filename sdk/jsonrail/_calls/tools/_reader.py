"""The one reader of tool calls, for `Tools` and for `wrap`. It puts a reply's pieces together as calls.

A call is judged as soon as the next one begins, so that it can be handed out while the model writes the rest. One
without arguments waits for the end of the reply, since they may yet come.

Running a call twice is as bad as losing it, so two equal calls are told apart by what is known of them:

| A valid call that | Is |
|---|---|
| has the id and the name of another, and no arguments that the other lacks | the same call, sent twice |
| equals one that a retry has kept, and may be the correction of a rejected one | that correction, if no other comes |
| equals one that a retry has kept | a repeat, once for each kept call |
| equals any other | a call of its own, until there are so many that they are a loop |
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from jsonrail._calls.judging._guarded_reply import Reading
from jsonrail._calls.tools._call import PendingCall
from jsonrail._guard._errors import runaway
from jsonrail._types._errors import InvalidOutput, NoToolCalled, OutputError, Runaway
from jsonrail._types._events import Event, Repair
from jsonrail.backends._base import ToolCallDelta

#: A model may well make one call ten times, as for ten equal lines of a receipt. More than this is a loop.
_MOST_EQUAL_CALLS = 24

#: A call, and events of its arguments. A step without events says that the list of calls may have changed.
Progress = tuple[PendingCall, list[Event]]


@dataclass(frozen=True)
class Offer:
    """The tools of one request."""

    #: Their names, as they were sent.
    names: Collection[str]
    #: Makes the call of this name and number.
    open_call: Callable[[str, int], PendingCall]
    reading: Reading
    #: The model may have been given further tools in some other way.
    has_others: bool = False


class CallReader:
    """Reads the calls of one reply, and adds them to those that were `kept` of earlier attempts.

    The model `owes` a correction of each call that those attempts had rejected. The valid calls that followed such a
    call are `postponed`: they come last, so that the order stays the model's. No call gets one of the `taken_ids`.
    """

    def __init__(
        self,
        offer: Offer,
        kept: Sequence[PendingCall],
        postponed: Sequence[PendingCall],
        owes: Sequence[PendingCall],
        taken_ids: Iterable[str],
    ) -> None:
        #: The kept calls, and then this reply's own but for repeats. Typed answers stand apart.
        self.calls = list(kept)
        self.answers: list[PendingCall] = []
        #: All that the reply has called, by the server's numbering.
        self.written: dict[int, PendingCall] = {}
        #: The fault of the reply as a whole, if it has one.
        self.error: OutputError | None = None
        self._offer = offer
        self._kept = kept
        self._postponed = postponed
        self._not_repeated = [*kept, *postponed]
        self._owes = owes
        self._taken_ids = set(taken_ids)
        #: The start of a call that has no arguments yet, and so may not have its whole name either.
        self._start: ToolCallDelta | None = None
        self._unjudged: list[PendingCall] = []
        #: The calls that are either a repeat or a correction, which only the rest of the reply can tell.
        self._undecided: list[PendingCall] = []
        self._by_given_id: defaultdict[str | None, list[PendingCall]] = defaultdict(list)
        self._times_written: Counter[str] = Counter()

    @property
    def own(self) -> list[PendingCall]:
        """The calls that this reply adds."""
        return [call for call in self.calls[len(self._kept) :] if call not in self._postponed]

    def raise_rejection(self) -> None:
        """Raise the first error of a call, if the reply was read on only for the sake of a retry."""
        for call in self.written.values():
            if call.error and not self._offer.reading.reads_on:
                raise call.error

    @property
    def is_whole(self) -> bool:
        return self._start is None and all(call.is_whole for call in self._unjudged)

    def is_accepted(self, call: PendingCall) -> bool:
        """Whether a call is valid and here to stay."""
        return call.is_valid and call not in self._undecided

    def feed(self, piece: ToolCallDelta, repairs: Sequence[Repair] = ()) -> Iterator[Progress]:
        if piece.index not in self.written:
            if self._start and self._start.index == piece.index:
                self._start = replace(self._start, name=piece.name or self._start.name)
            else:
                yield from self._end_the_latest()
                self._start = piece
            if not piece.arguments:
                return
            yield self._open(), []
        call = self.written[piece.index]
        for events in call.feed(piece.arguments, repairs):
            if events:
                yield call, events

    def finish(self, text: str = "") -> Iterator[Progress]:
        """Judge the rest of the calls, and the reply as a whole. `text` is what it has beside them."""
        yield from self._end_the_latest()
        for call in self._unjudged.copy():
            yield from self._judge(call)
        self._decide()
        self.raise_rejection()
        self.calls += self._postponed
        if not self.written and (name := _call_written_in(text, self._offer.names)):
            self._fail(
                NoToolCalled(
                    f"The reply has a call of {name} as text. Make it as a tool call.",
                    keyword="no_call",
                    hint="Check that the server has the tool parser and the chat template for this model.",
                )
            )
        elif self.calls and self._owes and not self.own:
            # The kept calls would pass for all that the model had meant to do.
            rejected = self._owes[0]
            assert rejected.error
            message = f"The rejected call of {rejected.given_name} was not made again. {rejected.error.message}"
            self._fail(InvalidOutput(message, keyword=rejected.error.keyword, hint=rejected.error.hint))

    def cut_off(self, error: OutputError) -> None:
        """Reject the calls that the end of the reply has cut, so that blank arguments do not pass for none."""
        if self._start:
            self._open()
        for call in self._unjudged:
            if not (call.is_whole or call.error):
                call.fail(error)

    def break_off(self) -> list[PendingCall]:
        """Judge what is whole in a reply that has failed, and return all that the model is to be answered for."""
        last_real = max((number for number, call in self.written.items() if not call.is_empty), default=-1)
        for number, call in self.written.items():
            if call in self._unjudged and call.is_whole and number <= last_real:
                with suppress(OutputError):  # The call keeps its error.
                    list(self._judge(call))
        self._decide()
        counted = {*self.own, *self.answers}
        return [call for call in self.written.values() if call in counted]

    def _open(self) -> PendingCall:
        start, self._start = self._start, None
        assert start
        name, offer = start.name or "", self._offer
        call = self.written[start.index] = offer.open_call(name, start.index)
        call.given_name, call.given_id = name, start.id
        # Some servers give no ids, and some give the same one to every call, or to the first of every reply.
        if start.id and start.id not in self._taken_ids:
            call.id = start.id
        self._taken_ids.add(call.id)
        self._by_given_id[start.id].append(call)
        self._list_of(call).append(call)
        self._unjudged.append(call)
        if name not in offer.names and not offer.has_others:
            message = f"The model called {name!r:.100}, which is not one of its functions ({', '.join(offer.names)})."
            call.fail(InvalidOutput(message, keyword="tool", hint="Describe the tools more clearly."))
        return call

    def _end_the_latest(self) -> Iterator[Progress]:
        if self._start:
            yield self._open(), []
        if self.written:
            self._stop_a_loop(str(next(reversed(self.written.values()))))
        for call in [call for call in self._unjudged if not call.is_empty and call.is_whole]:
            yield from self._judge(call)

    def _stop_a_loop(self, text: str) -> None:
        """Each guard sees only its own call, so none of them can notice that one call comes over and over."""
        self._times_written[text] += 1
        times, limit = self._times_written[text], self._offer.reading.options.limits.repetition
        if times > _MOST_EQUAL_CALLS and times * len(text) >= limit:
            self._fail(runaway("repetition", limit, None))

    def _judge(self, call: PendingCall) -> Iterator[Progress]:
        self._unjudged.remove(call)
        if original := self._original_of(call):
            self._list_of(call).remove(call)
            self._by_given_id[call.given_id].remove(call)
            if call.id == call.given_id:
                original.id = call.id
        else:
            for events in call.finish():
                yield call, events
            self._notice_a_repeat(call)
        yield call, []

    def _original_of(self, call: PendingCall) -> PendingCall | None:
        """Return the call of which this one is a second copy. An id that stands on different calls tells nothing."""
        sharing = self._by_given_id[call.given_id] if call.given_id else [call]
        original, *copies = [other for other in sharing if not other.is_empty] or sharing
        if call is original or any(other.name != call.name for other in sharing):
            return None
        are_equal = all(copy.text == original.text or copy.repeats(original) for copy in copies if copy.is_whole)
        return original if are_equal and (call.is_empty or call.is_whole) else None

    def _notice_a_repeat(self, call: PendingCall) -> None:
        kept = next((kept for kept in self._not_repeated if call.is_valid and call.repeats(kept)), None)
        if kept is None:
            return
        self._not_repeated.remove(kept)
        if any(map(call.may_correct, self._owes)):
            self._undecided.append(call)
        else:
            self.calls.remove(call)

    def _decide(self) -> None:
        """Drop each undecided call for which no correction is left, once the other calls have been counted."""
        others = [call for call in self.own if call not in self._undecided]
        owed = still_owed(self._owes, others)
        for call in self._undecided:
            before, owed = len(owed), still_owed(owed, [call])
            if len(owed) == before:
                self.calls.remove(call)
        self._undecided = []

    def _list_of(self, call: PendingCall) -> list[PendingCall]:
        return self.answers if call.is_answer else self.calls

    def _fail(self, error: OutputError) -> None:
        self.error = error
        if not self._offer.reading.reads_on or isinstance(error, Runaway):
            raise error


def still_owed(rejected: Sequence[PendingCall], calls: Iterable[PendingCall]) -> list[PendingCall]:
    """Return the rejected calls that are left when each of `calls` has corrected at most one."""
    left = list(rejected)
    for call in calls:
        if corrected := next(filter(call.may_correct, left), None):
            left.remove(corrected)
    return left


def _call_written_in(text: str, names: Collection[str]) -> str | None:
    """Return the tool that a text calls, as it does when a server's parser does not know the model's form.

    The call must be the whole text, or end it and have tags of its own. A text that only shows one is an answer.
    """
    text = text.rpartition("</think>")[2].strip()
    if not names or not text.rstrip("`\n ").endswith(("}", "]", ")", ">")):
        return None
    name = rf"(?<![\w-])({'|'.join(map(re.escape, names))})(?![\w-])"
    markup = r"(?:\s|```\w*|<[^<>]{1,40}>|\[[A-Z_]+\]|\[)*+"
    as_json = rf'(?=\{{)(?=.*"(?:arguments|parameters|args|input)"\s*:).*?"(?:name|tool)"\s*:\s*"{name}"'
    as_code = rf"{name}\s*(?:\{{|\(\s*(?:[){{]|\w+\s*=))"
    found = re.match(f"{markup}(?:{as_json}|{as_code})", text, re.DOTALL)
    if not found and not text.endswith("`"):
        found = re.search(rf"[<\[][^<>\[\]\s]{{0,20}}(?i:call|function|invoke).{{0,80}}?{name}", text, re.DOTALL)
    return found[found.lastindex or 0] if found else None
