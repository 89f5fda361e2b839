"""Finds out how a model sets its reasoning apart from its answer.

The constraint has to start where the model was trained to answer. The marks around reasoning come from the guard's
table. What else stands between the prompt and the answer is read from the chat template, by rendering a made-up reply
with reasoning and one without. After the prompt, three models write:

    Qwen3     <think>⏎REASONING⏎</think>⏎⏎ANSWER
    GLM-4.5   ⏎<think>REASONING</think>⏎ANSWER
    gpt-oss   <|channel|>analysis<|message|>REASONING<|end|><|start|>assistant<|channel|>final<|message|>ANSWER
              <|channel|>final<|message|>ANSWER

A model like the last one has channels: even an answer without reasoning starts with a header.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jsonrail._guard.replies._reasoning import REASONING_MARKS
from jsonrail.backends._local.decoding._vocabulary import Vocabulary

_REASONING, _ANSWER = "SomeReasoning", "SomeAnswer"
_USUAL_GAP = "\n\n"
# gpt-oss ends its reasoning as it ends any message, and then starts another message.
_END_OF_MESSAGE, _NEXT_MESSAGE = "<|end|>", "<|start|>assistant"


@dataclass(frozen=True)
class ReasoningFormat:
    """What a model writes around its reasoning."""

    opener: bytes
    closer: bytes
    #: What the model was trained to see between the closer and its answer.
    gap: bytes
    #: The tokens that begin reasoning, by the first of them.
    openings: dict[int, list[int]]
    #: The tokens with which the headers of both channels start. They are added to the prompt.
    lead_in: list[int] = field(default_factory=list)
    #: The rest of the header of an answer without reasoning.
    answer_header: list[int] = field(default_factory=list)


class _Samples(NamedTuple):
    """What the chat template renders. A text is empty if the template refused to render it."""

    prompt: str
    plain_reply: str
    reasoned_reply: str


def find_reasoning_format(tokenizer: Any, vocabulary: Vocabulary) -> ReasoningFormat | None:
    """The model's format, or `None` if neither its chat template nor its vocabulary shows that it can reason."""
    samples = _render_samples(tokenizer)
    shown = samples.prompt.rstrip(), samples.reasoned_reply.partition(_REASONING)[0].rstrip()
    for opener, closers in REASONING_MARKS.items():
        if any(text.endswith(opener) for text in shown):
            return _from_marks(opener, closers, samples, vocabulary)
    pieces = set(vocabulary.pieces)
    for opener, closers in REASONING_MARKS.items():
        if all(mark.encode() in pieces or _starts_with_special(mark, vocabulary) for mark in (opener, *closers)):
            return _from_marks(opener, closers, samples, vocabulary)
    return _from_template_alone(samples, vocabulary)


def _from_marks(opener: str, closers: tuple[str, ...], samples: _Samples, vocabulary: Vocabulary) -> ReasoningFormat:
    if len(closers) > 1:
        header = "".join(closers)
        return _with_channels(opener, _END_OF_MESSAGE, _NEXT_MESSAGE + header, header, vocabulary)

    (closer,) = closers
    _, has_closer, gap = _between(samples.reasoned_reply, _REASONING, _ANSWER).partition(closer)
    spaces, _, _ = _between(samples.reasoned_reply, samples.prompt, _REASONING).rpartition(opener)
    openings = [vocabulary.encode_with_special(text.encode()) for text in (spaces + opener, opener)]
    return ReasoningFormat(
        opener.encode(),
        closer.encode(),
        (gap if has_closer else _USUAL_GAP).encode(),
        {tokens[0]: tokens for tokens in openings},
    )


def _from_template_alone(samples: _Samples, vocabulary: Vocabulary) -> ReasoningFormat | None:
    """The format of a model whose channels have marks that the table lacks."""
    opener = _between(samples.reasoned_reply, samples.prompt, _REASONING)
    header = _between(samples.plain_reply, samples.prompt, _ANSWER)
    transition = _between(samples.reasoned_reply, _REASONING, _ANSWER)
    if not (opener and header and _starts_with_special(transition, vocabulary)) or header.startswith(opener):
        return None
    closer = vocabulary.pieces[vocabulary.encode_with_special(transition.encode())[0]].decode()
    return _with_channels(opener, closer, transition.removeprefix(closer), header, vocabulary)


def _with_channels(opener: str, closer: str, gap: str, header: str, vocabulary: Vocabulary) -> ReasoningFormat:
    opening = vocabulary.encode_with_special(opener.encode())
    answer_header = vocabulary.encode_with_special(header.encode())
    # The model chooses its channel with the first token in which the two headers differ.
    shared = 0
    while shared < len(opening) - 1 and opening[: shared + 1] == answer_header[: shared + 1]:
        shared += 1
    return ReasoningFormat(
        opener.encode(),
        closer.encode(),
        gap.encode(),
        {opening[shared]: opening[shared:]},
        lead_in=opening[:shared],
        answer_header=answer_header[shared:],
    )


def _render_samples(tokenizer: Any) -> _Samples:
    def render(*replies: dict[str, str]) -> str:
        chat = [{"role": "user", "content": "Hello"}, *replies]
        settings = {"add_generation_prompt": not replies, "enable_thinking": True, "thinking": True}
        # A template is a program, and may raise anything. So does a tokenizer that has none.
        try:
            return str(tokenizer.apply_chat_template(chat, tokenize=False, **settings))
        except Exception:
            return ""

    reply = {"role": "assistant", "content": _ANSWER}
    reasoning = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _REASONING)
    return _Samples(render(), render(reply), render(reply | reasoning))


def _between(text: str, before: str, after: str) -> str:
    """The part of `text` between two others. It is empty if either of them is missing."""
    if not before:
        return ""
    middle, has_end, _ = text.partition(before)[2].partition(after)
    return middle if has_end else ""


def _starts_with_special(text: str, vocabulary: Vocabulary) -> bool:
    return not vocabulary.special.isdisjoint(vocabulary.encode_with_special(text.encode())[:1])
