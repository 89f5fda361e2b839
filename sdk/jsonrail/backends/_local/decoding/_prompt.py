"""The tokens that the model reads: a prompt, made of chat messages with the model's template, and then the reply."""

from __future__ import annotations

import json
import re
import secrets
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from jsonrail._types._errors import ConfigError, PromptTooLong
from jsonrail._types._options import ReasoningEffort
from jsonrail._types._prompts import Message
from jsonrail.backends._base import ToolDefinition
from jsonrail.backends._local.decoding._call_format import as_template_tool, shown_name
from jsonrail.backends._local.decoding._reasoning_format import ReasoningFormat, find_reasoning_format
from jsonrail.backends._local.decoding._turns import TurnTokenizer
from jsonrail.backends._local.decoding._vocabulary import Vocabulary
from jsonrail.backends._local.images._processor import ImageInputs, ImageProcessor
from jsonrail.backends._protocols._messages import image_url

# The mark with which a template opens or closes reasoning lies within this many tokens of the prompt's end.
_ENDING = 32

#: Stands for an image in a message's text, until the message goes to the template.
_IMAGE = f"[image {secrets.token_hex(8)}]"

#: Messages whose content is plain text, as chat templates take them.
_Chat = list[dict[str, Any]]
_GREETING: _Chat = [{"role": "user", "content": "Good morning"}]


@dataclass(frozen=True)
class Prompt:
    """A prompt's tokens, and what decoding needs to know about it."""

    #: The tokens that stand for an image are negative.
    tokens: list[int]
    #: The text of the last message and of all messages and tools, which is where a reply is likely to copy from.
    last_message: bytes
    all_messages: bytes
    #: This is `None` if the model cannot reason, or if its template has already closed the reasoning.
    reasoning_format: ReasoningFormat | None
    #: The template has opened the reasoning, so the reply starts with it.
    opens_reasoning: bool
    #: The model expects its first token to start with a space, which is no part of the reply.
    expects_leading_space: bool
    image_inputs: ImageInputs | None = None


class Transcript:
    """The prompt and the reply so far. It may grow to `limit`, and remembers how far back it has been cut."""

    def __init__(self, prompt: list[int], limit: int) -> None:
        self.tokens = list(prompt)
        self._limit = limit
        self._shortest_cut = limit

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def room(self) -> int:
        """How many more tokens fit."""
        return self._limit - len(self.tokens)

    def append(self, token: int) -> None:
        self.tokens.append(token)

    def extend(self, tokens: Sequence[int]) -> None:
        """Add as many of `tokens` as fit."""
        self.tokens += tokens[: self.room]

    def cut(self, length: int) -> None:
        """Take back all but the first `length` tokens."""
        del self.tokens[length:]
        self._shortest_cut = min(self._shortest_cut, length)

    def take_shortest_cut(self) -> int:
        """Return the position before which no token has been taken back since the last call."""
        shortest, self._shortest_cut = self._shortest_cut, self._limit
        return shortest


class PromptBuilder:
    """Builds the prompts of one model. It may be used from several threads at once.

    `images` is the model's processor, or else says why the model reads only text.
    """

    def __init__(self, tokenizer: Any, vocabulary: Vocabulary, context: int, images: ImageProcessor | str) -> None:
        self._images = images
        self._tokenizer = tokenizer
        self._vocabulary = vocabulary
        self._context = context
        # Otherwise the tokenizer warns of a long prompt that is about to be refused, or that fits after all.
        tokenizer.model_max_length = sys.maxsize
        self._longest_token = max(map(len, vocabulary.pieces))
        # mistral-common builds its prompts in code and has no such attribute.
        self._has_template = bool(getattr(tokenizer, "chat_template", True))
        self._turns = TurnTokenizer(tokenizer) if hasattr(tokenizer, "backend_tokenizer") else None
        self._special_names = _SpecialNames(vocabulary)
        self._reasoning_format = find_reasoning_format(tokenizer, vocabulary)
        self._efforts = {effort: self._nearest_effort(effort) for effort in ("low", "medium", "high")}
        self._needs_parts = self._drops_plain_content()
        self._starts_with_space = vocabulary.adds_space or not self._has_template or self._puts_space_before_reply()

    def build(
        self,
        messages: Sequence[Message],
        reasoning: ReasoningEffort | None = None,
        tools: Sequence[ToolDefinition] = (),
    ) -> Prompt:
        if not messages:
            raise ConfigError("The prompt has no messages.", hint="Pass a string or at least one message.")
        tool_names = {tool.name: shown_name(tool) for tool in tools}
        chat = [_for_template(message, tool_names) for message in messages]
        urls = [url for message in messages if not _is_plain(message) for url in _image_urls(message)]
        template_tools = [as_template_tool(tool) for tool in tools]
        texts = [json.dumps(tool, ensure_ascii=False) for tool in template_tools]
        texts += [message["content"].replace(_IMAGE, "\n") for message in chat]
        all_messages = "\n".join(texts).encode(errors="replace")
        # A text that cannot possibly fit is refused before the slow work of tokenizing it.
        if len(all_messages) > self._context * self._longest_token:
            raise self._too_long(f"{len(all_messages):,} bytes")
        tokens, image_inputs = self._tokenize(chat, self._template_settings(reasoning, template_tools), urls)

        ending = self._vocabulary.decode([token for token in tokens[-_ENDING:] if token >= 0])
        marks = self._reasoning_format
        if marks and ending.rstrip().endswith(marks.closer):
            marks = None
        opens_reasoning = marks is not None and ending.rstrip().endswith(marks.opener)
        if marks and not opens_reasoning:
            tokens += marks.lead_in
        if len(tokens) >= self._context:
            raise self._too_long(f"{len(tokens):,} tokens")
        return Prompt(
            tokens,
            last_message=texts[-1].encode(),
            all_messages=all_messages,
            reasoning_format=marks,
            opens_reasoning=opens_reasoning,
            expects_leading_space=self._starts_with_space and not ending[-1:].isspace(),
            image_inputs=image_inputs,
        )

    def _template_settings(self, reasoning: ReasoningEffort | None, tools: list[dict[str, Any]]) -> dict[str, Any]:
        settings: dict[str, Any] = {"add_generation_prompt": True, "return_dict": False}
        if tools:
            settings["tools"] = tools
        # A template ignores the variables that it does not know, but mistral-common refuses them.
        if reasoning and hasattr(self._tokenizer, "chat_template"):
            # DeepSeek's and Kimi's templates have the second name for the switch.
            settings["enable_thinking"] = settings["thinking"] = reasoning != "none"
            if effort := self._efforts.get(reasoning):
                settings["reasoning_effort"] = effort
        return settings

    def _nearest_effort(self, effort: str) -> str | None:
        """Some templates refuse the efforts that they do not know. With `None`, the template's default applies."""
        for candidate in (effort, "high"):
            if self._try_template(_GREETING, enable_thinking=True, reasoning_effort=candidate):
                return candidate
        return None

    def _drops_plain_content(self) -> bool:
        """The templates of some vision-language models show a message only if its content is a list of parts."""
        text = _GREETING[0]["content"]
        return text not in self._try_template(_GREETING) and text in self._try_template(_in_parts(_GREETING))

    def _puts_space_before_reply(self) -> bool:
        """SmolVLM's template ends a prompt with `Assistant:`, and writes a past reply as `Assistant: Hello`."""
        chat = [*_GREETING, {"role": "assistant", "content": "Hello"}]
        chat = _in_parts(chat) if self._needs_parts else chat
        return self._try_template(chat).startswith(self._try_template(chat[:1]) + " Hello")

    def _try_template(self, chat: _Chat, **settings: Any) -> str:
        """The prompt as text. It is empty if there is no template, or if the template refuses."""
        if not getattr(self._tokenizer, "chat_template", None):
            return ""
        try:
            return str(
                self._tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True, **settings)
            )
        except Exception:
            return ""

    def _tokenize(self, chat: _Chat, settings: dict[str, Any], urls: list[str]) -> tuple[list[int], ImageInputs | None]:
        safe_chat, safe_settings = self._special_names.disguise([chat, settings])
        restore = self._special_names.restore if safe_chat != chat or safe_settings != settings else list
        image_inputs = None
        if urls:
            processor = self._image_processor()
            safe_settings["chat_template"] = processor.chat_template
            accepted, _ = self._apply_template(safe_chat, safe_settings)
            text = self._tokenizer.apply_chat_template(_in_parts(accepted), tokenize=False, **safe_settings)
            tokens, image_inputs = processor.process(text, urls, restore)
        elif self._has_template:
            tokens = restore(self._apply_template(safe_chat, safe_settings)[1])
        else:
            tokens = restore(self._as_plain_dialogue(safe_chat))
        if max(tokens) >= self._vocabulary.width:
            raise ConfigError(
                "The tokenizer gave a token that the model lacks.", hint="Check that they belong together."
            )
        return tokens, image_inputs

    def _image_processor(self) -> ImageProcessor:
        if isinstance(self._images, str):
            raise ConfigError(
                f"The prompt has an image, and the model reads text only. {self._images}",
                hint="Load a vision model, or pass the image's text instead.",
            )
        return self._images

    def _as_plain_dialogue(self, chat: _Chat) -> list[int]:
        lines = [f"{message['role'].capitalize()}: {message['content']}" for message in chat]
        return list(self._tokenizer.encode("\n\n".join([*lines, "Assistant:"])))

    def _apply_template(self, chat: _Chat, settings: dict[str, Any]) -> tuple[_Chat, list[int]]:
        """Apply the template to the messages as they are, or else to their simplest form. Returns the form too."""
        # A template is a program, and may raise anything.
        with suppress(Exception):
            tokens, text = self._run_template(chat, settings)
            # Some templates without a system role drop such messages in silence.
            if all(message["content"].strip() in text for message in chat if message["role"] == "system"):
                return chat, tokens
        # The simplest form has no place for tool calls, and they must not be lost in silence.
        if not any("tool_calls" in message for message in chat):
            chat = _alternating(chat)
        try:
            return chat, self._run_template(chat, settings)[0]
        except Exception as error:
            raise ConfigError(
                f"The model's chat template refused the messages: {error}",
                hint="Let user and assistant take turns, and end with the user.",
            ) from error

    def _run_template(self, chat: _Chat, settings: dict[str, Any]) -> tuple[list[int], str]:
        needs_parts = self._needs_parts or any(_IMAGE in message["content"] for message in chat)
        chat = _in_parts(chat) if needs_parts else chat
        if self._turns is None:
            tokens = list(self._tokenizer.apply_chat_template(chat, **settings))
            with_text = [token for token in tokens if token < self._vocabulary.width]
            return tokens, self._vocabulary.decode(with_text).decode(errors="replace")
        text = self._tokenizer.apply_chat_template(chat, tokenize=False, **settings)
        return self._turns.encode(text), text

    def _too_long(self, size: str) -> PromptTooLong:
        return PromptTooLong(
            f"The prompt has {size}, and the context holds {self._context:,} tokens, the reply included.",
            hint="Shorten the prompt, or use a model and a Local(context=...) that hold more.",
        )


class _SpecialNames:
    """Keeps the name of a special token in a message, such as `<|im_end|>`, from being read as that token.

    A random marker is put into the name before the template is applied, and taken out of the tokens afterwards.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        names = [vocabulary.pieces[token].decode() for token in vocabulary.special]
        alternatives = [re.escape(name) for name in names if len(name) > 1]
        self._pattern = re.compile("|".join(alternatives) or "(?!)")
        self._marker = secrets.token_hex(8)

    def disguise(self, value: Any) -> Any:
        """Return a copy of a JSON value with the names in all its strings disguised."""
        if isinstance(value, str):
            return self._pattern.sub(self._with_marker, value)
        if isinstance(value, list):
            return [self.disguise(member) for member in value]
        if isinstance(value, Mapping):
            return {self.disguise(key): self.disguise(member) for key, member in value.items()}
        return value

    def restore(self, tokens: list[int]) -> list[int]:
        """Tokenize again, without the marker, each run of ordinary tokens that holds it."""
        vocabulary, marker = self._vocabulary, self._marker.encode()
        restored = []
        for _, group in groupby(tokens, key=lambda token: token in vocabulary.special):
            run = list(group)
            text = vocabulary.decode(run)
            if marker in text:
                run = vocabulary.encode(text.replace(marker, b""))
            restored += run
        return restored

    def _with_marker(self, match: re.Match[str]) -> str:
        name = match.group()
        return name[0] + self._marker + name[1:]


def _for_template(message: Message, tool_names: Mapping[str, str]) -> dict[str, Any]:
    """A message as chat templates expect it: with a role that they know, plain text, and parsed arguments."""
    role = str(message.get("role", "user"))
    turn = {**message, "role": "system" if role == "developer" else role, "content": _text_of(message)}
    turn.pop("reasoning_state", None)
    turn.pop("images", None)
    # Many templates test only whether this key is there.
    calls = turn.pop("tool_calls", None)
    if calls:
        turn["tool_calls"] = [{**call, "function": _as_shown(call["function"], tool_names)} for call in calls]
    return turn


def _as_shown(function: Mapping[str, Any], tool_names: Mapping[str, str]) -> Mapping[str, Any]:
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        # A model may have written arguments that are no JSON, and those are shown as they are.
        with suppress(ValueError):
            arguments = json.loads(arguments)
    return {**function, "name": tool_names.get(function["name"], function["name"]), "arguments": arguments}


def _parts_of(message: Message) -> list[Any]:
    content = message.get("content") or ""
    # Ollama's messages have their images beside the text, in base64.
    images = [{"type": "image_url", "image_url": f"data:;base64,{data}"} for data in message.get("images") or ()]
    return [*images, *(content if isinstance(content, list | tuple) else [content])]


def _is_image(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") == "image_url"


def _is_plain(message: Message) -> bool:
    return isinstance(message.get("content"), str) and not message.get("images")


def _image_urls(message: Message) -> list[str]:
    try:
        return [str(image_url(part)) for part in _parts_of(message) if _is_image(part)]
    except (KeyError, TypeError) as error:
        raise ConfigError(
            "A message has an image without a URL.", hint='Write {"type": "image_url", "image_url": {"url": ...}}.'
        ) from error


def _text_of(message: Message) -> str:
    if _is_plain(message):
        text: str = message["content"]
    else:
        text = "".join(
            _IMAGE * len(list(parts)) if are_images else "\n".join(map(_text_of_part, parts))
            for are_images, parts in groupby(_parts_of(message), key=_is_image)
        )
    # Tokenizers refuse lone surrogates.
    return text.encode(errors="replace").decode()


def _text_of_part(part: object) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, Mapping) and isinstance(part.get("text"), str):
        return str(part["text"])
    kind = part.get("type") if isinstance(part, Mapping) else type(part).__name__
    raise ConfigError(
        f"The local engine reads only text and images, and a message has a part of type {kind!r}.",
        hint="Pass a PDF as a Document, and an image as a Path or a File. Send audio to a server through Remote.",
    )


def _in_parts(chat: _Chat) -> _Chat:
    return [{**message, "content": _as_parts(message["content"])} for message in chat]


def _as_parts(text: str) -> list[dict[str, str]]:
    pieces = [piece for piece in re.split(f"({re.escape(_IMAGE)})", text) if piece] or [""]
    return [{"type": "image"} if piece == _IMAGE else {"type": "text", "text": piece} for piece in pieces]


def _alternating(chat: _Chat) -> _Chat:
    """The same conversation for a template that knows only a user and an assistant, taking turns."""
    merged = []
    for is_assistant, turns in groupby(chat, key=lambda message: message["role"] == "assistant"):
        content = "\n\n".join(turn["content"] for turn in turns)
        merged.append({"role": "assistant" if is_assistant else "user", "content": content})
    return merged
