"""The job of a call whose output is `Tools`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from jsonrail._types._prompts import Message
from jsonrail.backends._base import Profile, Request
from jsonrail.calls._correction import Correction
from jsonrail.calls._job import OutputJob
from jsonrail.calls._modes import Mode
from jsonrail.calls._prompt import with_instruction
from jsonrail.calls.tools._call import PendingCall
from jsonrail.calls.tools._history import call_entry, for_mode
from jsonrail.calls.tools._modes import describe_tools, needs_a_call, tool_modes
from jsonrail.calls.tools._reply import ToolsReply

_ACCEPTED = "This call is valid, and will be run later. Do not make it again."


class ToolsJob(OutputJob):
    """A retry keeps the valid calls of the failed reply, and tells the model of its mistake in a tool's result."""

    _latest: ToolsReply | None = None
    #: The turns that the retries at this backend have added to the conversation.
    _retry_turns: tuple[Message, ...] = ()
    _answered_correction: Correction | None = None
    _kept: tuple[PendingCall, ...] = ()

    def modes(self, profile: Profile) -> Iterator[Mode]:
        return tool_modes(self.compiled, profile)

    def begin(
        self, backend: str, profile: Profile, mode: Mode, correction: Correction | None
    ) -> tuple[Request, ToolsReply]:
        if correction is not self._answered_correction:
            self._answered_correction = correction
            self._prepare_retry(correction)
        messages = for_mode([*self._messages, *self._retry_turns], mode)
        if not mode.tools:
            messages = with_instruction(messages, describe_tools(mode))
        is_forced = mode.name == "full" and needs_a_call(self.compiled)
        request = replace(
            self._request(messages, profile, mode, correction),
            tools=mode.tools,
            tool_choice="required" if is_forced else "auto",
        )
        options, passages = self._prepare_reading(profile, correction)
        self.reply = self._latest = ToolsReply(backend, profile, mode, options, passages, self._kept)
        return request, self._latest

    def _prepare_retry(self, correction: Correction | None) -> None:
        failed = self._latest
        if correction is None or failed is None:
            # The call has moved to a fallback, which starts afresh.
            self._retry_turns, self._kept = (), ()
            return
        if failed.value is not None:
            # Each call was valid, and the caller's `check` has rejected the step as a whole.
            accepted, rejected = [], failed.calls
            self._retry_turns, self._kept = (), ()
        else:
            accepted = [call for call in failed.calls if call.is_valid and call not in self._kept]
            rejected = [failed.rejected] if failed.rejected else []
            self._kept = (*self._kept, *accepted)
        self._retry_turns = (*self._retry_turns, *_exchange(failed, accepted, rejected, correction))


def _exchange(
    failed: ToolsReply, accepted: list[PendingCall], rejected: list[PendingCall], correction: Correction
) -> list[Message]:
    """Return the failed reply as an assistant turn, a result for each of its calls, and the error."""
    if not (accepted or rejected):
        return correction.messages()
    entries, results = [], []
    for call in [*accepted, *rejected]:
        # Servers parse the arguments of earlier calls, so a rejected one is given as far as it was JSON.
        data = call.arguments.data
        entries.append(call_entry(call.id, call.tool.name, {} if data is None else data))
        verdict = _ACCEPTED if call in accepted else _rejection(call, correction)
        results.append({"role": "tool", "tool_call_id": call.id, "content": verdict})
    if not rejected:
        results[-1]["content"] += f"\nThe rest of your reply was rejected: {correction.error.message} Write that again."
    turn: dict[str, object] = {"role": "assistant", "content": failed.content or None, "tool_calls": entries}
    if failed.reasoning_state:
        turn["reasoning_state"] = failed.reasoning_state
    return [turn, *results]


def _rejection(call: PendingCall, correction: Correction) -> str:
    pointer = (correction.error.pointer or "").removeprefix(call.pointer)
    where = f" (at {pointer})" if pointer else ""
    return (
        f"This call was rejected{where}: {correction.error.message}\n"
        "Make it again, corrected, and then any further calls that you need."
    )
