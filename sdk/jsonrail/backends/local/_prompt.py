"""Messages in, the prompt's tokens out."""

from __future__ import annotations

import re
import secrets
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from jsonrail._types._errors import ConfigError, PromptTooLong
from jsonrail.backends._base import Message
from jsonrail.backends.local._vocabulary import Vocabulary

_THINKING_TAGS = ((b"<think>", b"</think>"), (b"[THINK]", b"[/THINK]"))


@dataclass(frozen=True)
class Thinking:
    """The tokens around a model's reasoning."""

    opener: int
    closer: int
    #: What the model was trained to see between the closer and its answer.
    gap: list[int]


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    #: The text of the last message and of all of them: where a reply is likely to copy from.
    question: bytes
    text: bytes
    #: Set if the model may reason first, or already does because its template opened the tag.
    thinking: Thinking | None
    is_thinking: bool
    #: The model expects its first token to start with a space, which is no part of the reply.
    leads_with_space: bool


class Prompter:
    def __init__(self, tokenizer: Any, vocabulary: Vocabulary, context: int, *, reasons: bool) -> None:
        self._tokenizer, self._vocabulary, self._context = tokenizer, vocabulary, context
        # Else it warns of a long prompt that is about to be refused, or that the model can hold after all.
        tokenizer.model_max_length = sys.maxsize
        pieces = vocabulary.pieces
        self._longest = max(map(len, pieces))
        # mistral-common builds its prompts in code and has no such attribute.
        self._has_template = bool(getattr(tokenizer, "chat_template", True))
        self._settings = {"enable_thinking": False} if not reasons and hasattr(tokenizer, "chat_template") else {}
        names = [re.escape(name) for token in vocabulary.special if len(name := pieces[token].decode()) > 1]
        self._special_names = re.compile("|".join(names) or "(?!)")
        self._breaker = secrets.token_hex(8)
        self._thinking = next(
            (
                Thinking(pieces.index(opener), pieces.index(closer), vocabulary.encode(b"\n\n"))
                for opener, closer in _THINKING_TAGS
                if opener in pieces and closer in pieces
            ),
            None,
        )

    def build(self, messages: Sequence[Message]) -> Prompt:
        if not messages:
            raise ConfigError("The prompt has no messages.", hint="Pass a string or at least one message.")
        texts = [_text_of(message) for message in messages]
        text = "\n".join(texts).encode()
        if len(text) > self._context * self._longest:
            raise self._too_long(f"{len(text):,} bytes")
        chat = [
            {**message, "role": _role_of(message), "content": self._special_names.sub(self._break_name, content)}
            for message, content in zip(messages, texts, strict=True)
        ]
        tokens = self._render(chat)
        if self._special_names.search("\n".join(texts)):
            tokens = self._mend_names(tokens)
        if len(tokens) >= self._context:
            raise self._too_long(f"{len(tokens):,} tokens")
        if max(tokens) >= self._vocabulary.width:
            raise ConfigError(
                "The tokenizer gave a token that the model lacks.", hint="Check that they belong together."
            )
        ending = self._vocabulary.decode(tokens[-4:])
        thinking, pieces = self._thinking, self._vocabulary.pieces
        if thinking and ending.rstrip().endswith(pieces[thinking.closer]):
            thinking = None
        return Prompt(
            tokens,
            question=texts[-1].encode(),
            text=text,
            thinking=thinking,
            is_thinking=thinking is not None and ending.rstrip().endswith(pieces[thinking.opener]),
            leads_with_space=(self._vocabulary.adds_space or not self._has_template) and not ending[-1:].isspace(),
        )

    def _render(self, chat: list[dict[str, Any]]) -> list[int]:
        if not self._has_template:
            lines = [f"{message['role'].capitalize()}: {message['content']}" for message in chat]
            return list(self._tokenizer.encode("\n\n".join([*lines, "Assistant:"])))
        failure = None
        for form in (chat, _alternating(chat)):
            try:
                tokens = self._tokenizer.apply_chat_template(
                    form, add_generation_prompt=True, return_dict=False, **self._settings
                )
            except Exception as error:  # A template is a program, and may raise anything.
                failure = error
            else:
                if form is not chat or self._keeps_system_text(chat, tokens):
                    return list(tokens)
        raise ConfigError(
            f"The model's chat template refused the messages: {failure}",
            hint="Let user and assistant take turns, and end with the user.",
        ) from failure

    def _keeps_system_text(self, chat: list[dict[str, Any]], tokens: list[int]) -> bool:
        """Some templates without a system role drop such messages in silence."""
        texts = [message["content"].strip().encode() for message in chat if message["role"] == "system"]
        written = self._vocabulary.decode(token for token in tokens if token < self._vocabulary.width)
        return all(text in written for text in texts)

    def _break_name(self, name: re.Match[str]) -> str:
        """Keep the tokenizer from reading a special token's name in a message as that token."""
        return name[0][0] + self._breaker + name[0][1:]

    def _mend_names(self, tokens: list[int]) -> list[int]:
        vocabulary, breaker, mended = self._vocabulary, self._breaker.encode(), []
        for _, group in groupby(tokens, vocabulary.special.__contains__):
            text = vocabulary.decode(run := list(group))
            mended += vocabulary.encode(text.replace(breaker, b"")) if breaker in text else run
        return mended

    def _too_long(self, size: str) -> PromptTooLong:
        return PromptTooLong(
            f"The prompt has {size}, and the context holds {self._context:,} tokens, the reply included.",
            hint="Shorten the prompt, or use a model and a Local(context=...) that hold more.",
        )


def _role_of(message: Message) -> str:
    role = str(message.get("role", "user"))
    return "system" if role == "developer" else role


def _text_of(message: Message) -> str:
    content = message.get("content") or ""
    texts = []
    for part in content if isinstance(content, list | tuple) else [content]:
        text = part.get("text") if isinstance(part, Mapping) else part
        if not isinstance(text, str):
            kind = part.get("type") if isinstance(part, Mapping) else type(part).__name__
            raise ConfigError(
                f"The local engine reads text only, and a message has a part of type {kind!r}.",
                hint="Send images and audio to a server through Remote.",
            )
        texts.append(text)
    # Tokenizers refuse lone surrogates.
    return "\n".join(texts).encode(errors="replace").decode()


def _alternating(chat: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The same conversation for a template that knows only a user and an assistant, taking turns."""
    return [
        {"role": "assistant" if is_assistant else "user", "content": "\n\n".join(turn["content"] for turn in turns)}
        for is_assistant, turns in groupby(chat, lambda message: message["role"] == "assistant")
    ]
