"""The job of a call whose output is `Tools`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from jsonrail._calls._job import OutputJob
from jsonrail._calls._modes import Mode
from jsonrail._calls.prompting._correction import Correction
from jsonrail._calls.prompting._instructions import with_instruction
from jsonrail._calls.tools._call import PendingCall
from jsonrail._calls.tools._history import call_entry, call_ids, for_mode
from jsonrail._calls.tools._modes import describe_tools, needs_a_call, tool_modes
from jsonrail._calls.tools._reply import ToolsReply
from jsonrail._calls.tools._retry import ACCEPTED, rejection, rest_rejected, tool_exchange
from jsonrail._types._prompts import Message
from jsonrail.backends._base import Profile, Request

_INTERRUPTED = "Your reply was interrupted here. Make any further calls that you need."


class ToolsJob(OutputJob):
    """A retry keeps the valid calls of the failed reply, and tells the model of its mistake in a tool's result."""

    _latest: ToolsReply | None = None
    #: The turns that the retries at this backend have added to the conversation.
    _retry_turns: tuple[Message, ...] = ()
    _answered_correction: Correction | None = None
    _kept: tuple[PendingCall, ...] = ()

    def modes(self, profile: Profile) -> Iterator[Mode]:
        return tool_modes(self.question.output, profile)

    def begin(
        self, backend: str, profile: Profile, mode: Mode, correction: Correction | None
    ) -> tuple[Request, ToolsReply]:
        if self._latest:
            self._prepare_retry(self._latest, correction)
        conversation = [*self.question.messages, *self._retry_turns]
        messages = for_mode(conversation, mode, as_text=not mode.tools)
        if not mode.tools:
            messages = with_instruction(messages, describe_tools(mode))
        is_forced = mode.name == "full" and needs_a_call(self.question.output)
        request = replace(
            self._request(messages, profile, mode, correction),
            tools=mode.tools,
            tool_choice="required" if is_forced else "auto",
        )
        options, passages = self._prepare_reading(profile, correction)
        self._latest = ToolsReply(backend, profile, mode, options, passages, self._kept, call_ids(conversation))
        return request, self._latest

    def _prepare_retry(self, failed: ToolsReply, correction: Correction | None) -> None:
        is_new = correction is not self._answered_correction
        self._answered_correction = correction
        if is_new and correction is None:
            # The call has moved to a fallback, which is not shown another model's mistakes.
            self._retry_turns, self._kept = (), ()

        valid = [call for call in failed.calls if call.is_valid and call not in self._kept]
        # The caller may have run these, so they stay whatever went wrong.
        handed_out = [call for call in valid if call.is_handed_out]
        if correction is None or not is_new:
            # The model made no mistake. The server failed, or the mode has changed.
            self._add_exchange(failed, handed_out, [], _INTERRUPTED)
        elif failed.value is not None:
            # Each call was valid, and the caller's `check` has rejected the step as a whole.
            self._retry_turns, self._kept = (), ()
            self._answer_mistake(failed, [], failed.calls, correction)
        elif correction.looped and not failed.rejected:
            # The valid calls may be the loop itself.
            self._answer_mistake(failed, handed_out, [], correction)
        else:
            self._answer_mistake(failed, valid, failed.rejected, correction)

    def _answer_mistake(
        self, failed: ToolsReply, accepted: list[PendingCall], rejected: list[PendingCall], correction: Correction
    ) -> None:
        if rejected:
            results = [(call, _rejection(call, correction)) for call in rejected]
            self._add_exchange(failed, accepted, results, "")
        elif accepted:
            self._add_exchange(failed, accepted, [], rest_rejected(correction))
        else:
            self._retry_turns = (*self._retry_turns, *correction.messages())

    def _add_exchange(
        self, failed: ToolsReply, accepted: list[PendingCall], rejected: list[tuple[PendingCall, str]], note: str
    ) -> None:
        """Add the failed reply as an assistant turn, and a result for each call. `note` ends the last result."""
        verdicts = [(call, ACCEPTED) for call in accepted] + rejected
        if not verdicts:
            return
        # Servers parse the arguments of earlier calls, so a rejected one is given as far as it was JSON.
        results = [(call_entry(call.id, call.tool.name, call.arguments.data), verdict) for call, verdict in verdicts]
        self._retry_turns += tuple(tool_exchange(failed.content, failed.reasoning_state, results, note))
        self._kept = (*self._kept, *accepted)


def _rejection(call: PendingCall, correction: Correction) -> str:
    pointer = (correction.error.pointer or "").removeprefix(call.pointer)
    return rejection(correction, correction.error, pointer)
