"""Turns a reply with calls between tags into what a server with tools would have sent.

`I'll look. <call name="get_order">{"id": 7}</call>` becomes the text `I'll look. ` and the pieces of one call. A guard
for tagged text finds where each call begins and ends. It takes any JSON there, since each call is judged later.
"""

from __future__ import annotations

from dataclasses import replace

from jsonrail._compiling._output import CompiledOutput, compile_output
from jsonrail._types._guard_options import GuardOptions
from jsonrail.backends._base import Delta, ToolCallDelta
from jsonrail.calls.tools._modes import begin_tag, tagged
from jsonrail.guard import Guard


class TagSplitter:
    def __init__(self, compiled: CompiledOutput, options: GuardOptions) -> None:
        any_json = tagged(compiled.tools, [{}] * len(compiled.tools))
        self._guard = Guard._with_options(compile_output(any_json), None, replace(options, track_positions=False))
        self._names = {begin_tag(tool.sent_name): tool.sent_name for tool in compiled.tools}
        self._longest_tag = max(len(begin) for begin in self._names)
        #: The whole reply so far.
        self.text = ""
        # How far the text before the first call, and each call, have been passed on.
        self._text_passed = 0
        self._calls_passed: list[int] = []

    def feed(self, delta: Delta) -> Delta:
        self.text += delta.text
        self._guard.feed(delta.text)
        # The last characters may turn out to begin a tag.
        return self._pass_on(delta, text_end=len(self.text) - self._longest_tag)

    def finish(self) -> Delta:
        self._guard.finish()
        return self._pass_on(Delta(), text_end=len(self.text))

    def _pass_on(self, delta: Delta, text_end: int) -> Delta:
        spans = self._guard._span_extents()
        if spans:
            begin, start, _ = spans[0]
            text_end = start - len(begin)
        text = self.text[self._text_passed : max(text_end, 0)]
        self._text_passed += len(text)

        pieces = []
        for index, (begin, start, end) in enumerate(spans):
            if index == len(self._calls_passed):
                self._calls_passed.append(start)
                pieces.append(ToolCallDelta(index, name=self._names[begin]))
            if end > self._calls_passed[index]:
                pieces.append(ToolCallDelta(index, arguments=self.text[self._calls_passed[index] : end]))
                self._calls_passed[index] = end
        return replace(delta, text=text, tool_calls=pieces)
