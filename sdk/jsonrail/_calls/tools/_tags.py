"""Turns a reply with calls between tags into what a server with tools would have sent.

`I'll look. <call name="get_order">{"id": 7}</call>` becomes the text `I'll look. ` and the pieces of one call. A guard
for tagged text finds where each call begins and ends. It takes any JSON there, since each call is judged later.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import replace

from jsonrail._calls.judging._guarded_reply import PIECE
from jsonrail._calls.prompting._tool_history import begin_tag
from jsonrail._calls.tools._modes import tagged
from jsonrail._guard._guard import CallGuard
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._outputs._output import compile_output
from jsonrail._types._guard_options import GuardOptions
from jsonrail.backends._base import Delta, ToolCallDelta


class TagSplitter:
    def __init__(self, compiled: CompiledOutput, options: GuardOptions) -> None:
        any_json = tagged(compiled.tools, [{}] * len(compiled.tools))
        self._guard = CallGuard(compile_output(any_json), None, replace(options, track_positions=False))
        self._names = {begin_tag(tool.sent_name): tool.sent_name for tool in compiled.tools}
        self._longest_tag = max(len(begin) for begin in self._names)
        # Adding to a string would copy the whole reply for each token.
        self._reply = io.StringIO(newline="")
        self._length = 0
        # How far the text before the first call, and each call, have been passed on.
        self._text_passed = 0
        self._calls_passed: list[int] = []

    @property
    def text(self) -> str:
        """The whole reply so far."""
        return self._reply.getvalue()

    def feed(self, delta: Delta) -> Iterator[Delta]:
        if delta.reasoning:
            yield Delta(reasoning=delta.reasoning)
        for start in range(0, len(delta.text), PIECE):
            piece = delta.text[start : start + PIECE]
            self._reply.seek(self._length)
            self._length += self._reply.write(piece)
            self._guard.feed(piece)
            # The last characters may turn out to begin a tag.
            part = self._pass_on(text_end=self._length - self._longest_tag)
            yield part if start + PIECE < len(delta.text) else replace(part, repairs=delta.repairs)

    def finish(self) -> Delta:
        self._guard.finish()
        return self._pass_on(text_end=self._length)

    def _slice(self, start: int, end: int) -> str:
        self._reply.seek(start)
        return self._reply.read(max(end - start, 0))

    def _pass_on(self, text_end: int) -> Delta:
        spans = self._guard.span_extents()
        if spans:
            begin, start, _ = spans[0]
            text_end = start - len(begin)
        text = self._slice(self._text_passed, text_end)
        self._text_passed += len(text)

        pieces = []
        for index, (begin, start, end) in enumerate(spans):
            if index == len(self._calls_passed):
                self._calls_passed.append(start)
                pieces.append(ToolCallDelta(index, name=self._names[begin]))
            if end > self._calls_passed[index]:
                pieces.append(ToolCallDelta(index, arguments=self._slice(self._calls_passed[index], end)))
                self._calls_passed[index] = end
        return Delta(text=text, tool_calls=pieces)
