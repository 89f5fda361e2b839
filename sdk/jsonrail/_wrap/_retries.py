"""What a wrapped call remembers of its failed replies: the turns that tell the model, and the calls that were valid."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from jsonrail._calls.prompting._correction import Correction
from jsonrail._calls.tools._call import claim_call_id
from jsonrail._calls.tools._history import call_entry
from jsonrail._calls.tools._retry import ACCEPTED, rejection, rest_rejected, tool_exchange
from jsonrail._outputs._tools import safe_name
from jsonrail._types._prompts import Message
from jsonrail._wrap._document import CheckedArguments
from jsonrail._wrap._requests import ProgramRequest
from jsonrail.backends._protocols import Fields

if TYPE_CHECKING:
    from jsonrail._wrap._reply import WrappedReply

_NOT_RUN = "This call was not run. Make it again if you still need it."


@dataclass(eq=False)
class FunctionCall:
    """A function call in a reply."""

    id: str | None
    name: str
    #: It is `None` for a tool that is not checked.
    document: CheckedArguments | None
    #: The call as the server's API has it, for the fields that are not ours to check.
    fields: Fields
    #: The arguments of a call that is not checked.
    unchecked_pieces: list[str] = field(default_factory=list)
    #: The items of reasoning that a response has before this call, and wants back with it.
    reasoning: Sequence[Fields] = ()

    @property
    def text(self) -> str:
        """The arguments as the model wrote them."""
        return self.document.text if self.document else "".join(self.unchecked_pieces)

    @property
    def arguments(self) -> str:
        """The arguments that the program gets."""
        return self.document.written if self.document else "".join(self.unchecked_pieces)

    @property
    def is_valid(self) -> bool:
        return self.document.is_valid if self.document else _object_in(self.text) is not None

    def feed(self, text: str) -> None:
        if self.document:
            self.document.feed(text)
        else:
            self.unchecked_pieces.append(text)

    def repeats(self, other: FunctionCall) -> bool:
        return self.is_valid and (self.name, _object_in(self.arguments)) == (other.name, _object_in(other.arguments))

    def as_shown(self, call_id: str) -> Fields:
        """The call as the model is shown it again. Servers parse its arguments, so they have to be an object."""
        data: Any = _object_in(self.text)
        if data is None and self.document and not self.document.ran_away:  # A model that is shown its loop goes on.
            data = self.document.guarded.snapshot()
        name = safe_name(self.name) if self.document and self.document.error else self.name
        entry = call_entry(call_id, name, data if isinstance(data, dict) else {})
        if self.fields.get("extra_content"):
            entry["extra_content"] = self.fields["extra_content"]  # Gemini wants its thought signature back.
        return entry


class RetryHistory:
    """A retry is a tool exchange if the failed reply has calls.

    In a conversation that the server stores, a reply that it finished is there already, with all that was sent for it.
    The retry then holds only the verdicts.
    """

    def __init__(self, request: ProgramRequest) -> None:
        self._is_stored = request.is_stored
        # One retry cannot add to several choices. And a stored call that has had a verdict cannot take a second result.
        self._keeps_calls = request.choices == 1 and not request.is_stored
        self._answered: Correction | None = None
        self._exchanges: list[Message] = []
        self._shown_ids: set[str] = set()
        #: The turns that follow the program's messages.
        self.turns: Sequence[Message] = ()
        #: The server has stored the program's messages.
        self.input_is_stored = False
        #: The valid calls of failed replies. They go ahead of the calls of the reply that succeeds.
        self.kept: tuple[FunctionCall, ...] = ()

    def learn(self, failed: WrappedReply[Any], correction: Correction | None) -> None:
        """Prepare the next request. The correction is the same as before if the model was not at fault."""
        is_new = correction is not self._answered
        self._answered = correction
        if self._is_stored and failed.was_finished and failed.failure:
            # The model will see a stored reply again, so it is told the fault even if that lay with a grammar.
            if correction is None or not is_new:
                correction = Correction.after(None, failed.text, failed.failure, attempts_left=0)
            _, *verdicts = self._exchange(failed, correction) or correction.messages()
            self._exchanges = verdicts
            self.turns = list(verdicts)
            self.input_is_stored = True
        elif correction and is_new:
            exchange = self._exchange(failed, correction)
            self._exchanges += exchange
            # A reply without calls is shown only in the next request.
            self.turns = list(self._exchanges) if exchange else [*self._exchanges, *correction.messages()]

    def _exchange(self, failed: WrappedReply[Any], correction: Correction) -> list[Message]:
        """The failed reply as a turn, and then a result for each call. It is empty for a reply without calls."""
        verdicts = [(call, self._verdict(call, correction)) for call in failed.calls_to_answer()]
        if not verdicts:
            return []
        self.kept += tuple(call for call, verdict in verdicts if verdict == ACCEPTED)
        has_rejection = any(call.document and call.document.error for call, _ in verdicts)
        results = [(call.as_shown(claim_call_id(call.id, self._shown_ids)), verdict) for call, verdict in verdicts]
        note = "" if has_rejection else rest_rejected(correction)
        return tool_exchange(failed.words, failed.reasoning_state, results, note)

    def _verdict(self, call: FunctionCall, correction: Correction) -> str:
        error = call.document.error if call.document else None
        if error:
            return rejection(correction, error, error.pointer or "")
        return ACCEPTED if call.is_valid and self._keeps_calls else _NOT_RUN


def _object_in(text: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        data = json.loads(text)
        if isinstance(data, dict):
            return data
    return None
