"""What `Tools` and `wrap` remember of failed replies: their valid calls, and the turns that tell the model.

A failed reply goes back as an assistant turn with its calls, and each call gets its verdict as its result. A model that
is shown its call as prose copies that form, and then makes no call at all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from jsonrail._calls._job import CheckFailed, FailedOver, Failure, Interrupted, ModelMistake
from jsonrail._calls.prompting._correction import Correction
from jsonrail._calls.prompting._messages import with_text
from jsonrail._calls.prompting._tool_history import call_ids
from jsonrail._calls.tools._call import PendingCall
from jsonrail._calls.tools._reader import CallReader, Offer, still_owed
from jsonrail._types._prompts import Message

_ACCEPTED = "This call is valid, and will be run later. Do not make it again."
_NOT_RUN = "This call was not run. Make it again if you still need it."
_INTERRUPTED = "Your reply was interrupted here. Make any further calls that you need."


@dataclass(frozen=True)
class FailedTurn:
    """What a model had written when its attempt failed."""

    reader: CallReader | None = None
    #: The text beside the calls.
    content: str = ""
    reasoning_state: Sequence[Any] = ()
    #: The server has said that the reply broke its schemas, so even its valid calls may not be what the model meant.
    is_void: bool = False


class RetryHistory:
    """No new call gets an id of the `conversation`. Without `keeps_calls`, valid calls too must be made again."""

    def __init__(self, conversation: Sequence[Message] = (), *, keeps_calls: bool = True) -> None:
        self._conversation = conversation
        self._keeps_calls = keeps_calls
        #: The valid calls of failed replies. They go ahead of the calls of the reply that succeeds.
        self.kept: Sequence[PendingCall] = ()
        #: Those that followed a rejected call go behind instead.
        self.postponed: Sequence[PendingCall] = ()
        self._owed: Sequence[PendingCall] = ()
        self._exchanges: list[Message] = []
        #: A rejected reply without calls, and its error. Only the latest is shown.
        self._correction: list[Message] = []

    @property
    def turns(self) -> list[Message]:
        """What the next request adds to the conversation."""
        return [*self._exchanges, *self._correction]

    def new_reader(self, offer: Offer) -> CallReader:
        taken_ids = call_ids([*self._conversation, *self._exchanges])
        return CallReader(offer, self.kept, self.postponed, self._owed, taken_ids)

    def learn(self, turn: FailedTurn, failure: Failure) -> None:
        own = turn.reader.own if turn.reader else []
        match failure:
            case Interrupted():
                self._keep_handed_out(turn, own)
            case FailedOver():
                self._keep_handed_out(turn, [*self._forget(), *own])
            case CheckFailed(correction):
                verdicts = {call: _rejection(call, correction) for call in [*self._forget(), *own]}
                self._correct(turn, verdicts, correction, "")
            case ModelMistake(correction):
                self._answer_mistake(turn, correction)

    def learn_from_stored(self, turn: FailedTurn, correction: Correction) -> None:
        """Answer a reply that the server has stored, with all that was sent for it. Only the verdicts are new."""
        self._forget()
        self._answer_mistake(turn, correction)
        self._exchanges, self._correction = self.turns[1:], []

    def _forget(self) -> Sequence[PendingCall]:
        """Start afresh, and return the calls that had been kept."""
        kept = [*self.kept, *self.postponed]
        self.kept = self.postponed = self._owed = ()
        self._exchanges, self._correction = [], []
        return kept

    def _keep_handed_out(self, turn: FailedTurn, calls: Sequence[PendingCall]) -> None:
        """The caller may have run these, so they stay whatever went wrong."""
        self._add_exchange(turn, {call: _ACCEPTED for call in calls if call.is_handed_out}, _INTERRUPTED)

    def _answer_mistake(self, turn: FailedTurn, correction: Correction) -> None:
        calls = turn.reader.break_off() if turn.reader else []
        rejected = [call for call in calls if call.error]
        if correction.looped and not rejected:
            calls = [call for call in calls if call.is_handed_out]  # The valid calls may be the loop itself.
        note = "" if rejected else f"The rest of your reply was rejected: {correction.error.message} Write that again."
        self._correct(turn, {call: self._verdict(call, turn, correction) for call in calls}, correction, note)
        # A model that called a tool which does not exist may rightly do without it.
        owed = [call for call in rejected if call.guarded and not call.is_answer]
        self._owed = [*still_owed(self._owed, rejected), *owed]

    def _verdict(self, call: PendingCall, turn: FailedTurn, correction: Correction) -> str:
        if call.error:
            return _rejection(call, replace(correction, error=call.error))
        if turn.is_void and not call.is_handed_out:
            return _NOT_RUN
        return _ACCEPTED if call.is_valid and self._keeps_calls and not call.is_answer else _NOT_RUN

    def _correct(self, turn: FailedTurn, verdicts: dict[PendingCall, str], correction: Correction, note: str) -> None:
        self._add_exchange(turn, verdicts, note)
        if not verdicts:
            self._correction = correction.messages()

    def _add_exchange(self, turn: FailedTurn, verdicts: dict[PendingCall, str], note: str) -> None:
        """Add the reply as an assistant turn, and a result for each call. `note` ends the last result."""
        if not verdicts:
            return
        message: dict[str, Any] = {"role": "assistant", "content": turn.content or None}
        message["tool_calls"] = [call.as_entry() for call in verdicts]
        if turn.reasoning_state:
            message["reasoning_state"] = turn.reasoning_state
        *results, last = ({"role": "tool", "tool_call_id": call.id, "content": text} for call, text in verdicts.items())
        self._exchanges += [message, *results, with_text(last, note)]
        self._correction = []
        accepted = [call for call, verdict in verdicts.items() if verdict == _ACCEPTED]
        ahead = len(list(takewhile(lambda call: not call.error, verdicts)))
        behind = [call for call in list(verdicts)[ahead:] if call in accepted]
        self.kept = (*self.kept, *(call for call in accepted if call not in behind))
        self.postponed, self._owed = (*behind, *self.postponed), still_owed(self._owed, accepted)


def _rejection(call: PendingCall, correction: Correction) -> str:
    instruction = "Make it again, corrected, and then any further calls that you need."
    return correction.complaint("This call", call.error_pointer, instruction)
