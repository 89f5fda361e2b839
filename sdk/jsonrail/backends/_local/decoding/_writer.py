"""Writes a reply's answer: the sampler's picks, the jump-forward tokens, and the corrections of `intent`."""

from __future__ import annotations

from functools import lru_cache

from jsonrail._types._events import Repair
from jsonrail.backends._local.decoding._grammar import GrammarState
from jsonrail.backends._local.decoding._json_cursor import JsonCursor
from jsonrail.backends._local.decoding._logprobs import LogprobQueue
from jsonrail.backends._local.decoding._prompt import Prompt, Transcript
from jsonrail.backends._local.decoding._step import Pick
from jsonrail.backends._local.decoding._vocabulary import allows
from jsonrail.backends._local.decoding.intent._detours import Progress
from jsonrail.backends._local.decoding.intent._endings import check_length, check_tool_name, fixes_length, tokens_to_ban
from jsonrail.backends._local.decoding.intent._respelling import Respeller
from jsonrail.backends._local.decoding.intent._values import Replaced, ValueKeeper


class AnswerWriter:
    """Keeps the grammar, the transcript and the token probabilities of one answer in step."""

    def __init__(
        self, prompt: Prompt, grammar: GrammarState, transcript: Transcript, logprobs: LogprobQueue | None
    ) -> None:
        #: The model has written an end token.
        self.has_ended = False
        self._prompt = prompt
        self._grammar = grammar
        self._vocabulary = grammar.vocabulary
        self._transcript = transcript
        self._logprobs = logprobs
        self._respeller = Respeller(grammar, transcript)
        self._values = ValueKeeper(prompt, grammar, transcript, self._respeller)
        self._held_from: int | None = None

    @property
    def has_pending_quote(self) -> bool:
        return self._respeller.pending_quote is not None

    @property
    def is_on_detour(self) -> bool:
        return self._values.detour is not None

    @property
    def expects_leading_space(self) -> bool:
        """Whether the next token is the reply's first, from a model that starts its replies with a space."""
        return self._prompt.expects_leading_space and len(self._transcript) == len(self._prompt.tokens)

    @property
    def may_extend_number(self) -> bool:
        """Whether a reply that is a bare number must be shown to the model, which may have wanted more digits."""
        return self._values.must_check()

    @property
    def certain_length(self) -> int:
        """How much of the text can no longer change."""
        if self._respeller.pending_quote:
            return self._respeller.pending_quote.before.text_length
        return len(self._grammar.text) if self._held_from is None else self._held_from

    def detour_mask(self) -> bytes | None:
        assert self._values.detour
        return self._values.detour.mask()

    def skip_forced(self, limit: int) -> tuple[int, ...]:
        """Move the grammar over up to `limit` forced tokens, as far as the first that needs logits, and return them."""
        grammar = self._grammar
        forced = grammar.forced_tokens
        # If a value needs no check at the first forced token, neither it nor a later one does at the others.
        if not forced or self._values.must_check():
            return ()
        if not grammar.has_tags:
            pieces = tuple(map(self._vocabulary.pieces.__getitem__, forced[:limit]))
            tokens = forced[: _count_without_logits(grammar.cursor, pieces, self._logprobs is not None)]
            grammar.write_forced(tokens)
            return tokens
        tokens = ()
        for token in forced[:limit]:
            if self._respeller.tag_token_may_follow() or grammar.open_tool_name() is not None:
                break
            if not _count_without_logits(grammar.cursor, (self._vocabulary.pieces[token],), self._logprobs is not None):
                break
            grammar.write_forced((token,))
            tokens += (token,)
        return tokens

    def jump_forward(self) -> None:
        """Write the forced tokens that need no logits."""
        if self._grammar.forced_tokens:
            end = len(self._grammar.text)
            tokens = self.skip_forced(self._transcript.room)
            self._transcript.extend(tokens)
            if self._logprobs:
                for token in tokens:
                    end += len(self._vocabulary.pieces[token])
                    self._logprobs.add(end, 0.0)
        self._held_from = self._values.held_from()

    def resolve_quote(self, next_argmax: int) -> None:
        assert self._respeller.pending_quote
        start = self._respeller.pending_quote.before.text_length
        self._respeller.resolve_quote(next_argmax)
        if self._logprobs:
            self._logprobs.respell(start, len(self._grammar.text))

    def take(self, pick: Pick, *, is_forced: bool) -> None:
        """Write the picked token, or what the model meant instead.

        Raises:
            InvalidOutput: The model meant a value that the grammar cannot take.
        """
        # A forced token that has logits only for its probability must not change the reply.
        is_only_scored = is_forced and not self._values.must_check()
        if self._values.detour:
            progress: Progress | None = self._values.detour.take(pick)
        elif is_only_scored or self.expects_leading_space:
            progress = None
        else:
            progress = self._values.begin_detour(pick)

        if progress is None:
            if pick.is_overruled:
                self._check_overruled(pick, is_forced=is_forced)
            self._write(pick, is_forced=is_forced)
        elif progress is not Progress.GOING_ON:
            self._end_detour(progress)

    def _end_detour(self, progress: Progress) -> None:
        outcome = self._values.end_detour(progress)
        if not isinstance(outcome, Replaced):
            self.take(outcome.pick, is_forced=bool(self._grammar.forced_tokens))
        elif self._logprobs:
            self._logprobs.respell(outcome.start, len(self._grammar.text), outcome.logprob)

    def _check_overruled(self, pick: Pick, *, is_forced: bool) -> None:
        if pick.is_sure and self._grammar.cursor.in_json:
            self._check_structure(pick, is_forced=is_forced)
        elif self._grammar.open_tool_name() is not None:
            # A call of another tool does harm, so it is refused even if the model came close to choosing it.
            check_tool_name(self._grammar, self._vocabulary.pieces[pick.argmax])

    def _check_structure(self, pick: Pick, *, is_forced: bool) -> None:
        """Raise if the mask would change the length of a list, and note it if the mask demands a value for a null."""
        grammar, wanted = self._grammar, self._vocabulary.pieces[pick.argmax]
        if not is_forced or fixes_length(grammar.cursor, self._vocabulary.pieces[pick.token]):
            check_length(grammar, wanted)
        if is_forced or wanted.strip() != b"null" or grammar.cursor.in_string or grammar.cursor.at_key:
            return
        if not (grammar.cursor.tail or grammar.accepts(b"null") or grammar.accepts(b" null")):
            grammar.repairs.append(Repair("overruled", len(grammar.text), doubt=""))

    def _write(self, pick: Pick, *, is_forced: bool) -> None:
        is_first = self.expects_leading_space
        is_overruled = pick.token != pick.argmax and self._grammar.cursor.in_json and not is_first
        logprob = pick.logprob
        if self._respeller.try_tag_token(pick.argmax):
            logprob = pick.argmax_logprob
        elif is_first and self._respeller.try_without_leading_space(pick.token):
            pass
        elif is_forced:
            if _closes_string(self._grammar.cursor, self._vocabulary.pieces[pick.token]):
                logprob = 0.0
            self._transcript.append(pick.token)
            self._grammar.write_forced((pick.token,))
        elif is_overruled and self._ban_changes_of_meaning(pick):
            return  # Nothing is written, so the next pass picks again under the narrower mask.
        elif is_overruled and self._respeller.try_in_json(pick.argmax):
            logprob = pick.argmax_logprob
        elif pick.token in self._vocabulary.end_tokens:
            self._transcript.append(pick.token)
            self.has_ended = True
        else:
            self._respeller.write(pick.token)
        if self._logprobs:
            self._logprobs.add(len(self._grammar.text), logprob)

    def _ban_changes_of_meaning(self, pick: Pick) -> bool:
        """Narrow the mask if the picked token means something else than the argmax token. Returns whether it did."""
        grammar, pieces = self._grammar, self._vocabulary.pieces
        for pattern in tokens_to_ban(grammar, pieces[pick.argmax]):
            # A sample may differ from an argmax token that the mask allows, and then it stands.
            if pattern.search(pieces[pick.token]) and not allows(grammar.mask(), pick.argmax) and grammar.ban(pattern):
                return True
        return False


@lru_cache(maxsize=1024)
def _count_without_logits(cursor: JsonCursor, pieces: tuple[bytes, ...], scores_values: bool) -> int:
    """How many forced tokens come before the first that sets a list's length, or whose probability is wanted."""
    for count, piece in enumerate(pieces):
        is_scored = scores_values and not _closes_string(cursor, piece) and cursor.touches_value(piece)
        if is_scored or fixes_length(cursor, piece):
            return count
        cursor = cursor.after(piece)
    return len(pieces)


def _closes_string(cursor: JsonCursor, piece: bytes) -> bool:
    """A forced closing quote says nothing of the value, so it counts as certain."""
    return cursor.in_string and piece.startswith(b'"')
