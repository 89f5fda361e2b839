r"""Learns how a model writes tool calls, from its chat template.

No list of models is kept. The template is given an assistant turn with a made-up call, and the text around the call's
name and arguments is the format:

    <tool_call>\n{"name": "    probe_tool    ", "arguments":     {"probe_key": 1}    }\n</tool_call>
    before_name                              before_arguments                        after_arguments

A template that ignores tools, writes arguments in something other than JSON, or wraps its calls in a list has no such
format. The client then describes the tools in the prompt instead.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jsonrail._types._outputs import Tag, Tagged
from jsonrail.backends._base import ToolDefinition

_NAME = "probe_tool"
_ARGUMENTS = {"probe_key": 1}
_ANSWER = "probe answer"
# Mistral's templates insist on ids of nine letters or digits.
_CALL_ID = "probe1234"
_TOOL = ToolDefinition(
    _NAME,
    {"type": "object", "properties": {"probe_key": {"type": "integer", "description": "A key."}}},
    description="probe description",
)
# A marker such as <tool_call> or [TOOL_CALLS].
_MARKER = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
_PLAIN_NAME = re.compile(r"[\w.:/-]+")


@dataclass(frozen=True)
class CallFormat:
    """The text that a model writes around the name and the arguments of a tool call."""

    before_name: str
    before_arguments: str
    after_arguments: str
    #: The model can make several calls in one reply.
    allows_several: bool = True

    @property
    def trigger(self) -> str:
        """The text at which free text ends and a call must follow."""
        marker = _MARKER.match(self.before_name)
        return marker.group() if marker else self.before_name

    def opening(self, name: str) -> str:
        """A call's text up to its arguments."""
        return self.before_name + name + self.before_arguments

    def constraint(self, tools: Sequence[ToolDefinition], *, required: bool) -> Tagged:
        """Free text and calls of these tools. If a call is `required`, the reply starts with one."""
        tags = [Tag(self.opening(shown_name(tool)), _enforced_schema(tool), self.after_arguments) for tool in tools]
        return Tagged(*tags, triggers=[self.trigger], at_least_one=required, stop_after_first=not self.allows_several)


def shown_name(tool: ToolDefinition) -> str:
    """The name that the model reads and writes: the caller's own, such as "math.gcd", unless it needs escaping."""
    return tool.original.name if tool.original and _PLAIN_NAME.fullmatch(tool.original.name) else tool.name


def as_template_tool(tool: ToolDefinition) -> dict[str, Any]:
    """A tool as the caller wrote it, in the form that chat templates take, which is OpenAI's."""
    parameters = (tool.original or tool).parameters or {"type": "object", "properties": {}}
    function = {"name": shown_name(tool), "description": tool.description or "", "parameters": parameters}
    # A caller's schema may hold a Decimal, which templates refuse, or a lone surrogate, which tokenizers refuse.
    text = json.dumps(function, ensure_ascii=False, default=float).encode(errors="replace")
    return {"type": "function", "function": json.loads(text)}


def find_call_format(tokenizer: Any) -> CallFormat | None:
    """The format of the tokenizer's chat template, if it has one that a grammar of tags can enforce."""

    def render(**answer: Any) -> str:
        chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", **answer}]
        return str(tokenizer.apply_chat_template(chat, tools=[as_template_tool(_TOOL)], tokenize=False))

    # A template is a program, and may raise anything. mistral-common builds its prompts in code and has no template.
    try:
        return _format_of(render) if getattr(tokenizer, "chat_template", None) else None
    except Exception:
        return None


def _format_of(render: Callable[..., str]) -> CallFormat | None:
    before_answer, _, after_answer = render(content=_ANSWER).partition(_ANSWER)
    if str(_TOOL.description) not in before_answer:
        return None

    def calls_text(count: int) -> str:
        call = {"id": _CALL_ID, "type": "function", "function": {"name": _NAME, "arguments": _ARGUMENTS}}
        rendered = render(content="", tool_calls=[call] * count).strip()
        return rendered.removeprefix(before_answer.strip()).removesuffix(after_answer.strip()).strip()

    one_call = calls_text(1)
    parts = re.fullmatch(rf"(.+){_NAME}(.*){re.escape(json.dumps(_ARGUMENTS))}(.*)", one_call, re.DOTALL)
    if parts is None or one_call.count(_NAME) > 1 or _CALL_ID in one_call:
        return None
    before_name, before_arguments, after_arguments = parts.groups()
    try:
        two_calls = calls_text(2)
    except Exception:  # Llama 3's template refuses a second call.
        return CallFormat(before_name, before_arguments, after_arguments, allows_several=False)
    if not re.fullmatch(rf"{re.escape(one_call)}\s*{re.escape(one_call)}", two_calls):
        return None
    return CallFormat(before_name, before_arguments, after_arguments)


def _enforced_schema(tool: ToolDefinition) -> dict[str, Any]:
    if tool.strict and tool.parameters:
        return dict(tool.parameters)
    return {"type": "object"}
