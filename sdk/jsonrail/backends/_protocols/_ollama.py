"""Ollama's own chat API."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from jsonrail._types._errors import ConfigError
from jsonrail._types._prompts import Message
from jsonrail._types._result import Usage
from jsonrail.backends._base import Request
from jsonrail.backends._protocols._dialect import Dialect
from jsonrail.backends._protocols._fields import Fields, read_logprobs, token_count, without_none
from jsonrail.backends._protocols._messages import (
    Part,
    call_arguments,
    function_fields,
    image_url,
    inline_data,
    no_files,
    parts_of,
    text_of,
)
from jsonrail.backends._protocols._reader import ReplyReader, arguments_text


def ollama_fields(request: Request, dialect: Dialect) -> Fields:
    tool_names = _tool_names(request.messages)
    fields: Fields = {
        "messages": [_message(message, tool_names) for message in request.messages],
        "options": without_none(
            num_predict=request.max_tokens, temperature=request.temperature, top_p=request.top_p, seed=request.seed
        ),
        # By default it drops what does not fit its context, without a word, and answers about the rest.
        "truncate": False,
        "shift": False,
    }
    # It has no `tool_choice`. A call can be ruled out by hiding the tools, but it cannot be demanded.
    if request.tools and request.tool_choice != "none":
        fields["tools"] = [{"type": "function", "function": function_fields(tool)} for tool in request.tools]
    if request.reasoning:
        fields["think"] = False if request.reasoning == "none" else request.reasoning
    if request.logprobs:
        fields["logprobs"] = True
    return fields


def _tool_names(messages: Sequence[Message]) -> dict[str, str]:
    """The tool of each call, by the call's id. A result names its tool here, where OpenAI's form names its call."""
    calls = [call for message in messages for call in message.get("tool_calls") or ()]
    return {call.get("id"): call["function"]["name"] for call in calls}


def _message(message: Message, tool_names: Mapping[str, str]) -> Fields:
    images = [*message.get("images", ()), *(_image(part) for part in parts_of(message) if part["type"] != "text")]
    calls = [
        {"function": {"name": call["function"]["name"], "arguments": call_arguments(call)}}
        for call in message.get("tool_calls") or ()
    ]
    return without_none(
        role="system" if message["role"] == "developer" else message["role"],
        content=text_of(message),
        images=images or None,
        tool_calls=calls or None,
        tool_name=tool_names.get(message.get("tool_call_id", ""), message.get("tool_name")),
    )


def _image(part: Part) -> str:
    if part["type"] == "file":
        raise no_files("Ollama")
    if part["type"] == "image_url" and (inline := inline_data(image_url(part))):
        return inline.base64
    raise ConfigError(
        "Ollama takes only text and images, and does not fetch an image from a URL.",
        hint="Send the image itself, as a URL of the form data:image/png;base64,...",
    )


class OllamaReader(ReplyReader):
    """Reads Ollama's lines of JSON. Each tool call comes whole."""

    def read(self, frame: Fields) -> None:
        if message := frame.get("message"):
            self._recognised = True
            self._add_text(self._text, message.get("content"))
            self._add_text(self._reasoning, message.get("thinking"))
            for call in message.get("tool_calls") or ():
                function = call["function"]
                self._begin_call(call.get("id"), function["name"], arguments_text(function.get("arguments")))
        if logprobs := frame.get("logprobs"):
            self._logprobs += read_logprobs(logprobs)
        if frame.get("done"):
            self._finished(frame.get("done_reason") or "stop")
            self._usage = Usage(token_count(frame, "prompt_eval_count"), token_count(frame, "eval_count"))
            self.done = self._recognised = True
