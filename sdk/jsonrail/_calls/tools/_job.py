"""The job of a call whose output is `Tools`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from jsonrail._calls._job import Failure
from jsonrail._calls._modes import Mode
from jsonrail._calls._output_job import OutputJob
from jsonrail._calls.judging._guarded_reply import Reading
from jsonrail._calls.prompting._correction import Correction
from jsonrail._calls.prompting._messages import with_instruction
from jsonrail._calls.prompting._tool_history import for_mode
from jsonrail._calls.tools._modes import describe_tools, needs_a_call, tool_modes
from jsonrail._calls.tools._reply import ToolsReply
from jsonrail._calls.tools._retry import FailedTurn, RetryHistory
from jsonrail.backends._base import Profile, Request


class ToolsJob(OutputJob):
    """A retry keeps the valid calls of the failed reply, and tells the model of its mistake in a tool's result."""

    @cached_property
    def _history(self) -> RetryHistory:
        return RetryHistory(self.question.messages)

    def modes(self, profile: Profile) -> Iterator[Mode]:
        return tool_modes(self.question.output, profile)

    def begin(self, reading: Reading, mode: Mode, correction: Correction | None) -> tuple[Request, ToolsReply]:
        self._second_request.begin_attempt(correction)
        messages = for_mode([*self.question.messages, *self._history.turns], mode, as_text=not mode.tools)
        if not mode.tools:
            messages = with_instruction(messages, describe_tools(mode))
        is_forced = mode.name == "full" and needs_a_call(self.question.output)
        request = replace(
            self._request(messages, reading.profile, mode, correction),
            tools=mode.tools,
            tool_choice="required" if is_forced else "auto",
        )
        return request, ToolsReply(mode, reading, self._history)

    def failed(self, reply: ToolsReply | None, failure: Failure) -> None:
        self._history.learn(reply.as_failed_turn() if reply else FailedTurn(), failure)
