"""One request as it is decoded. It says what to ask the model and takes the answers, and it holds no tensors.

`tokens` is what the model has seen or is about to see, and `rail.text` is what the caller gets. They differ where the
model's spelling is not the grammar's: reasoning, a leading space, a quote that was meant as text.
"""

from __future__ import annotations

import codecs
import random
from dataclasses import dataclass, field
from typing import NamedTuple

from jsonrail.backends._base import Delta, Finish, Request, Usage
from jsonrail.backends.local._drafts import Guess, Record, guess
from jsonrail.backends.local._prompt import Prompt
from jsonrail.backends.local._rail import Mark, Rail
from jsonrail.backends.local._runner import MAX_ASKS, MAX_DRAFT

_DEFAULT_MAX_TOKENS = 4096
_Decoder = codecs.getincrementaldecoder("utf-8")


class Ask(NamedTuple):
    """A question to the model: which token follows the one at `position`?"""

    position: int
    mask: bytes | None
    temperature: float
    top_p: float
    #: The random number that picks the sample.
    draw: float


class Answer(NamedTuple):
    #: The pick among the allowed tokens, and the model's favourite among all tokens.
    choice: int
    wish: int


@dataclass
class Plan:
    """Tokens to feed on trial after the reply's own, and the questions to ask along them."""

    draft: list[int] = field(default_factory=list)
    asks: list[Ask] = field(default_factory=list)
    guesses: list[list[Guess]] = field(default_factory=list)


class _Doubt(NamedTuple):
    """Text with a closing quote at the index `quote`, held back until the model has shown that it meant to close."""

    before: Mark
    data: bytes
    quote: int
    #: The grammar refused what follows the quote, so the text was written only that far.
    refused: bool = False


class Reply:
    def __init__(
        self, request: Request, prompt: Prompt, rail: Rail, record: Record, *, context: int, reasoning_tokens: int
    ) -> None:
        self.tokens = list(prompt.tokens)
        self.finish: Finish | None = None
        self.cached_tokens = 0
        self._prompt, self._rail, self._record = prompt, rail, record
        self._vocabulary = rail.vocabulary
        self._temperature, self._top_p = request.temperature or 0.0, 1.0 if request.top_p is None else request.top_p
        self._seed = random.SystemRandom().getrandbits(64) if request.seed is None else request.seed
        wanted = request.max_tokens or _DEFAULT_MAX_TOKENS + (reasoning_tokens if prompt.thinking else 0)
        self._limit = min(context, len(self.tokens) + wanted)
        # Reasoning leaves at least half of the room to the answer.
        self._budget = min(reasoning_tokens, self._room // 2)
        self._is_thinking = prompt.is_thinking
        self._may_think = prompt.thinking is not None and not prompt.is_thinking and self._budget > 0
        self._reasoning, self._reasoning_tokens = bytearray(), 0
        self._first_mask = rail.compiled.first_mask_with_space if prompt.leads_with_space else None
        self._doubt: _Doubt | None = None
        self._sent = 0
        self._text_decoder, self._reasoning_decoder = _Decoder("replace"), _Decoder("replace")
        self._move_on()

    def plan(self, step_cost: float | None) -> Plan:
        """Draft as far as it is likely to pay, when a step costs as much as `step_cost` more tokens in one would.

        None rules out drafts, for a runner that cannot take tokens back.
        """
        if self._is_thinking or self._first_mask:
            return Plan(asks=[self._ask(0, None if self._is_thinking else self._first_mask)], guesses=[[]])
        rail, plan = self._rail, Plan()
        start, odds = rail.mark(), 1.0
        # While a question is open, forced tokens are not certain, so they are drafted.
        is_open = self._doubt is not None or self._may_think
        while True:
            mask = rail.mask()
            plan.asks.append(self._ask(len(plan.draft), mask))
            plan.guesses.append(guesses := [])
            if step_cost is None or rail.done:
                break
            tokens = rail.push_forced() if is_open else []
            is_open = False
            if not tokens:
                guesses += guess(self._prompt, rail, mask)
                if not guesses:
                    break
                best = max(guesses, key=self._record.odds)
                odds *= self._record.odds(best)
                is_open = self._push(best.token) is not None
                tokens = [best.token] if is_open else [best.token, *rail.push_forced()]
            length = len(plan.draft) + len(tokens)
            fits = length <= min(MAX_DRAFT, self._room - 1) and len(plan.asks) < MAX_ASKS
            if not fits or (rail.done and not is_open) or odds * step_cost < (1 - odds) * len(tokens):
                break
            plan.draft += tokens
        rail.rewind(start)
        return plan

    def settle(self, plan: Plan, answers: list[Answer]) -> None:
        """Take the answers for as long as the reply follows the draft."""
        start = len(self.tokens)
        for ask, guesses, answer in zip(plan.asks, plan.guesses, answers, strict=True):
            taken = self.tokens[start:]
            if self.finish or ask.position != len(self.tokens) - 1 or taken != plan.draft[: len(taken)]:
                break
            self._record.note(guesses, answer.choice)
            if not self._take(answer):
                break

    def delta(self) -> Delta | None:
        """What has become certain since the last delta."""
        certain = self._doubt.before.length if self._doubt else len(self._rail.text)
        text = self._text_decoder.decode(self._rail.text[self._sent : certain])
        reasoning = self._reasoning_decoder.decode(self._reasoning)
        self._sent = certain
        self._reasoning.clear()
        if not (text or reasoning or self.finish):
            return None
        asked = len(self._prompt.tokens)
        usage = Usage(asked, len(self.tokens) - asked, self._reasoning_tokens, self.cached_tokens)
        return Delta(text, reasoning, finish=self.finish, usage=usage)

    @property
    def prompt_length(self) -> int:
        return len(self._prompt.tokens)

    @property
    def _room(self) -> int:
        return self._limit - len(self.tokens)

    def _ask(self, ahead: int, mask: bytes | None) -> Ask:
        position = len(self.tokens) + ahead - 1
        # A draw belongs to a position, not to a step, so neither drafts nor other requests change a seeded reply.
        draw = random.Random(f"{self._seed} {position}").random() if self._temperature else 0.0
        return Ask(position, mask, self._temperature, self._top_p, draw)

    def _take(self, answer: Answer) -> bool:
        """Act on one answer. False if the grammar is now somewhere else than the plan supposed."""
        if self._is_thinking:
            self._think(answer.choice)
            return False
        if self._may_think or self._doubt:
            length = len(self.tokens)
            as_planned = self._resolve(self._doubt, answer.wish) if self._doubt else self._start(answer.wish)
            self._move_on()
            if not as_planned or self.finish or len(self.tokens) > length:
                return as_planned
        if as_planned := not self._respell(answer):
            self.tokens.append(answer.choice)
            if answer.choice in self._vocabulary.ends:
                self.finish = "stop"
            else:
                self._doubt = self._push(answer.choice)
        self._move_on()
        return as_planned

    def _move_on(self) -> None:
        """Add the tokens that need no asking, and see whether the reply is over."""
        if self.finish or self._doubt:
            return
        if self._is_thinking and self._reasoning_tokens >= self._budget:
            self._stop_thinking()
        if not (self._is_thinking or self._may_think or self._first_mask):
            before = len(self._rail.text)
            room, forced = max(self._room, 0), self._rail.push_forced()
            self.tokens += forced[:room]
            if len(forced) > room:
                del self._rail.text[before + len(self._vocabulary.decode(forced[:room])) :]
                self.finish = "length"
                return
        if self._rail.done:
            self.finish = "stop"
        elif self._room <= 0:
            self.finish = "length"

    # Reasoning

    def _start(self, wish: int) -> bool:
        self._may_think = False
        if self._prompt.thinking and wish == self._prompt.thinking.opener:
            self._is_thinking = True
            self.tokens.append(wish)
            self._reasoning_tokens += 1
        return not self._is_thinking

    def _think(self, token: int) -> None:
        assert self._prompt.thinking
        if token == self._prompt.thinking.closer or token in self._vocabulary.ends:
            self._stop_thinking()
        else:
            self.tokens.append(token)
            self._reasoning += self._vocabulary.pieces[token]
            self._reasoning_tokens += 1
        self._move_on()

    def _stop_thinking(self) -> None:
        assert self._prompt.thinking
        ending = [self._prompt.thinking.closer, *self._prompt.thinking.gap][: self._room]
        self.tokens += ending
        self._reasoning_tokens += len(ending)
        self._is_thinking, self._first_mask = False, None

    # Where the model's spelling is not the grammar's

    def _push(self, token: int) -> _Doubt | None:
        before = self._rail.mark()
        self._rail.push(token)
        return self._doubt_about(before, self._vocabulary.pieces[token])

    def _doubt_about(self, before: Mark, data: bytes) -> _Doubt | None:
        """Called with `data` just written after `before`."""
        index = before.scan.closing_quote(data)
        if index is None or before.scan.after(data[:index]).quote_is_text(data[index + 1 :], final=False) is False:
            return None
        return _Doubt(before, data, index)

    def _resolve(self, doubt: _Doubt, wish: int) -> bool:
        """Escape the quote if what the model wants next is not JSON. True if the text stays as it was."""
        self._doubt = None
        before, data, index, refused = doubt
        tail = data[index + 1 :] + (b"\n" if wish in self._vocabulary.special else self._vocabulary.pieces[wish])
        is_text = before.scan.after(data[:index]).quote_is_text(tail, final=True)
        if not (is_text or refused):
            return True
        self._rail.rewind(before)
        if not (is_text and self._write(_escaped(data, index))):
            if refused:
                self.tokens.pop()
                self._close(data[: index + 1])
            else:
                self._rail.write(data)
        return False

    def _respell(self, answer: Answer) -> bool:
        """Let the model have a token that the grammar refuses, if the grammar takes what it means."""
        rail, (choice, wish), pieces = self._rail, answer, self._vocabulary.pieces
        is_first, self._first_mask = self._first_mask is not None, None
        if rail.names_tag(wish) and self._write(pieces[wish], wish):
            return True
        if is_first:
            return pieces[choice].startswith(b" ") and self._write(pieces[choice][1:], choice)
        if wish == choice or wish in self._vocabulary.special or not rail.scan.in_json or rail.accepts(pieces[wish]):
            return False
        if (index := rail.scan.closing_quote(pieces[wish])) is not None:
            return self._respell_quote(wish, index)
        data = _without_escaped_slash(pieces[wish], escaping=rail.scan.escaping)
        return data is not None and self._write(data, wish)

    def _respell_quote(self, token: int, index: int) -> bool:
        """The mask alone would push a model that wants a quote here into going on with the string."""
        rail, data = self._rail, self._vocabulary.pieces[token]
        is_text = rail.scan.after(data[:index]).quote_is_text(data[index + 1 :], final=False)
        if is_text and self._write(_escaped(data, index), token):
            return True
        if not rail.accepts(closed := data[: index + 1]):
            return False
        if is_text is None:
            self._doubt = _Doubt(rail.mark(), data, index, refused=True)
            rail.write(closed)
            self.tokens.append(token)
        else:
            self._close(closed)
        return True

    def _close(self, data: bytes) -> None:
        """End the string with `data`, and the sign after it if only one can follow, as models write them."""
        endings = [data + sign for sign in (b",", b":", b"}", b"]") if self._rail.accepts(data + sign)]
        data = endings[0] if len(endings) == 1 else data
        self._rail.write(data)
        self.tokens += self._vocabulary.encode(data)[: self._room]

    def _write(self, data: bytes, token: int | None = None) -> bool:
        """Write `data` if the grammar takes it, and let the model see `token` in its place."""
        if accepted := self._rail.accepts(data):
            before = self._rail.mark()
            self._rail.write(data)
            self._doubt = self._doubt_about(before, data)
            self.tokens += [] if token is None else [token]
        return accepted


def _escaped(data: bytes, index: int) -> bytes:
    return data[:index] + b"\\" + data[index:]


def _without_escaped_slash(piece: bytes, *, escaping: bool) -> bytes | None:
    """llguidance lacks the escape for a slash, and the backslash may be out already."""
    if escaping and piece.startswith(b"/"):
        return b"u002f" + piece[1:].replace(b"\\/", b"/")
    return piece.replace(b"\\/", b"/") if not escaping and b"\\/" in piece else None
