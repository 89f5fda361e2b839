"""One request while it is being decoded. It holds no tensors.

The engine calls `plan` before each forward pass and `settle` after it. Two things let a pass yield several tokens:

- Jump-forward tokens. Where the grammar leaves no choice, as in keys, tokens are added without asking the model.
- Speculative decoding. `plan` appends a draft of guessed tokens, and requests a pick at each place in the draft where
  the model has a choice. `settle` takes the picks for as long as the reply follows the draft.

With "Maria Lopez, 31" in the prompt and `{"name": "Maria` written, one pass can go like this:

    fed       Maria      ␣Lopez     ",  ␣"  age  ":  ␣
    picked    ␣Lopez     ",                          3

A greedy pick is first made without a mask, since the grammar nearly always allows the argmax token. Only if it does not
is the mask computed, and the pick made again. A sample needs its mask at once, and gets it while the pass is running.

A generation keeps two views of the reply. The transcript has the tokens that the model reads, and the grammar has the
text that the caller gets. They differ by the reasoning, and wherever the package `intent` has stepped in.
"""

from __future__ import annotations

import codecs
import random
import re
import secrets
from collections.abc import Generator, Iterator
from functools import cached_property

from jsonrail._types._errors import InvalidOutput
from jsonrail._types._result import Finish, Usage
from jsonrail.backends._base import Delta, Request, TokenLogprob
from jsonrail.backends._local.decoding._grammar import GrammarState
from jsonrail.backends._local.decoding._logprobs import LogprobQueue
from jsonrail.backends._local.decoding._prompt import Prompt, Transcript
from jsonrail.backends._local.decoding._reasoning import ACTIVE, OVER, POSSIBLE, Reasoning
from jsonrail.backends._local.decoding._speculation import AcceptanceRates, best_guess, guess_next
from jsonrail.backends._local.decoding._step import Pick, PickRequest, PlannedPick, Sampling, StepPlan
from jsonrail.backends._local.decoding._writer import AnswerWriter
from jsonrail.backends._local.decoding.intent._respelling import pending_quote_in
from jsonrail.backends._local.runners._runner import MAX_DRAFT, MAX_PICKS

_DEFAULT_MAX_TOKENS = 4096
_NOT_BLANK = re.compile(rb"\S")


class Generation:
    """The state of one request, from its prompt to its finish reason."""

    def __init__(
        self,
        request: Request,
        prompt: Prompt,
        grammar: GrammarState,
        rates: AcceptanceRates,
        *,
        context: int,
        reasoning_tokens: int,
        reasoning_sampling: Sampling,
    ) -> None:
        self.finish: Finish | None = None
        #: Set instead of `finish` if the model meant a value that the grammar cannot take.
        self.error: InvalidOutput | None = None
        self.prompt_length = len(prompt.tokens)
        self.image_inputs = prompt.image_inputs
        #: How many of the prompt's tokens came from a prefix cache. The scheduler sets it.
        self.cached_tokens = 0

        default_max_tokens = _DEFAULT_MAX_TOKENS + (reasoning_tokens if prompt.reasoning_format else 0)
        limit = min(context, self.prompt_length + (request.max_tokens or default_max_tokens))
        self.transcript = Transcript(prompt.tokens, limit)
        # Reasoning leaves at least half of the room to the answer.
        budget = min(reasoning_tokens, self.transcript.room // 2)

        self._request = request
        self._reasoning_sampling = reasoning_sampling
        self._prompt = prompt
        self._grammar = grammar
        self._vocabulary = grammar.vocabulary
        self._rates = rates
        self._named_labels = sorted(label for label in grammar.compiled.labels if label in prompt.last_message)
        self._reasoning = Reasoning(prompt, self.transcript, grammar.vocabulary, budget)
        self._logprobs = LogprobQueue() if request.logprobs else None
        self._writer = AnswerWriter(prompt, grammar, self.transcript, self._logprobs)
        self._sent_length = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        if prompt.expects_leading_space:
            # This mask is slow to compute, so it is cached here and not on the decode thread.
            _ = grammar.compiled.first_mask_with_space
        self._advance()

    @property
    def tokens(self) -> list[int]:
        return self.transcript.tokens

    @cached_property
    def _seed(self) -> int:
        return secrets.randbits(64) if self._request.seed is None else self._request.seed

    @property
    def is_over(self) -> bool:
        return self.finish is not None or self.error is not None

    # Before a forward pass

    def plan(self, step_cost: float | None) -> StepPlan:
        """Say what to feed and to pick in the next pass.

        `step_cost` is the fixed cost of a pass, counted in tokens, which is what a right draft saves. `None` rules out
        drafts, for a runner that cannot take tokens back.
        """
        if self._reasoning.state is ACTIVE:
            return self._single_pick(self._pick_request(self._sampling()))
        if self._writer.is_on_detour:
            # A detour asks what the model meant, so its picks are greedy whatever the request's temperature is.
            return self._single_pick(self._pick_request(Sampling(), self._writer.detour_mask())._replace(logprobs=True))
        if self._writer.expects_leading_space:
            return self._single_pick(self._pick_request(self._sampling(), self._grammar.compiled.first_mask_with_space))
        start = self._grammar.here
        plan = self._speculate(step_cost)
        self._grammar.roll_back(start)
        return plan

    def _speculate(self, step_cost: float | None) -> StepPlan:
        """Extend a draft for as long as it is likely to pay. This moves the grammar along the draft."""
        grammar, plan = self._grammar, StepPlan()
        chance = 1.0  # That the whole draft so far is right.
        awaits_argmax = self._awaits_argmax
        sampling, max_draft = self._sampling(), min(MAX_DRAFT, self.transcript.room - 1)
        start, request = len(self.transcript.tokens) - 1, self._pick_request(sampling)
        while True:
            forced, savepoint = grammar.forced_tokens, grammar.here
            if sampling.temperature and plan.draft:
                request = self._pick_request(sampling, ahead=len(plan.draft))
            planned = PlannedPick(request, start + len(plan.draft), savepoint, bool(forced), needs_mask=True)
            plan.picks.append(planned)
            if step_cost is None or grammar.done:
                return plan

            if forced:
                # A first forced token is here because the model's view of it, or of the token before it, is needed.
                tokens, awaits_argmax = forced[:1], False
                grammar.write_forced(forced[:1])
            else:
                planned.guesses = guess_next(self._prompt, self._named_labels, grammar, self._rates)
                if not planned.guesses:
                    return plan
                token, rate = best_guess(planned.guesses)
                chance *= rate
                if not _pays(chance, 1, step_cost):
                    return plan
                grammar.write_token(token)
                tokens = (token,)
                awaits_argmax = pending_quote_in(self._vocabulary.pieces[token], savepoint) is not None
            if not awaits_argmax:
                tokens += self._writer.skip_forced(limit=MAX_DRAFT)

            has_room = len(plan.draft) + len(tokens) <= max_draft
            leads_to_a_pick = awaits_argmax or not grammar.done
            pays = _pays(chance, len(tokens), step_cost)
            if not (has_room and leads_to_a_pick and pays and len(plan.picks) < MAX_PICKS):
                return plan
            plan.draft += tokens

    def _single_pick(self, request: PickRequest) -> StepPlan:
        position = len(self.transcript.tokens) - 1
        return StepPlan(picks=[PlannedPick(request, position, self._grammar.here, is_forced=False, needs_mask=False)])

    def _pick_request(self, sampling: Sampling, mask: bytes | None = None, ahead: int = 0) -> PickRequest:
        """Ask for the token that follows the transcript and `ahead` tokens of a draft."""
        position = len(self.transcript.tokens) + ahead - 1
        temperature, top_p, top_k = sampling
        # A draw belongs to a position, not to a step, so neither drafts nor other requests change a seeded reply.
        draw = random.Random(f"{self._seed} {position}").random() if temperature else 0.0
        return PickRequest(mask, temperature, top_p, draw, self._request.logprobs, top_k)

    def _sampling(self) -> Sampling:
        """Reasoning models loop when they reason greedily, so their own settings fill in for the caller's."""
        request = self._request
        if request.temperature is None and self._reasoning.state is ACTIVE:
            sampling = self._reasoning_sampling
        else:
            sampling = Sampling(request.temperature or 0.0)
        return sampling if request.top_p is None else sampling._replace(top_p=request.top_p)

    @property
    def _awaits_argmax(self) -> bool:
        """Whether the next argmax token decides something: what a quote meant, or whether the model will reason."""
        return self._writer.has_pending_quote or self._reasoning.state is POSSIBLE

    # During a forward pass

    def pick_requests(self, plan: StepPlan) -> list[PickRequest]:
        """What the sampler is asked first: the plan's picks, with a mask for each that is not greedy."""
        grammar, requests = self._grammar, []
        for planned in plan.picks:
            if planned.needs_mask and planned.request.temperature:
                grammar.roll_forward(planned.savepoint)
                requests.append(planned.request._replace(mask=grammar.mask()))
            else:
                requests.append(planned.request)
        if plan.picks:
            grammar.roll_back(plan.picks[0].savepoint)
        return requests

    # After a forward pass

    def settle(self, plan: StepPlan, picks: list[Pick]) -> Generator[tuple[int, PickRequest], Pick, None]:
        """Take the picks for as long as the reply follows the draft.

        Where the grammar refuses a pick, this yields its index and a request with the mask, and is sent the new pick.
        """
        grammar, tokens = self._grammar, self.transcript.tokens
        start = len(tokens) - 1
        fed = [tokens[start], *plan.draft]

        def is_due(planned: PlannedPick) -> bool:
            """Whether the reply stands exactly where the pick's logits suppose."""
            follows_draft = tokens[start:] == fed[: planned.position + 1 - start]
            return follows_draft and len(grammar.text) == planned.savepoint.text_length and not self.is_over

        for index, planned in enumerate(plan.picks):
            if not is_due(planned):
                return
            pick = picks[index]
            if self._awaits_argmax:
                self._decide(pick.argmax)
                if not is_due(planned):
                    continue
            if planned.needs_mask and not planned.request.temperature and not self._is_allowed(planned, pick.token):
                pick = yield index, planned.request._replace(mask=grammar.mask())
            for token, tally in planned.guesses:
                tally.observe(token == pick.token)
            planned.savepoint.place.note_pick(pick.token)
            self._take(planned, pick)
            if self._writer.is_on_detour:
                return

    def _is_allowed(self, planned: PlannedPick, token: int) -> bool:
        return token in dict(planned.guesses) or self._grammar.allows(token)

    def _decide(self, argmax: int) -> None:
        if self._writer.has_pending_quote:
            self._writer.resolve_quote(argmax)
        else:
            self._reasoning.begin_or_skip(argmax)
        self._advance()

    def _take(self, planned: PlannedPick, pick: Pick) -> None:
        if self._reasoning.state is ACTIVE:
            self._reasoning.add(pick.token)
        else:
            try:
                self._writer.take(pick, is_forced=planned.is_forced)
            except InvalidOutput as error:
                self.error = error
                return
        self._advance()

    def _advance(self) -> None:
        """Add the jump-forward tokens, and see whether the reply is over."""
        writer = self._writer
        if writer.has_pending_quote:
            return
        is_answering = self._reasoning.state is OVER and not writer.expects_leading_space
        if is_answering and not writer.has_ended and not writer.is_on_detour:
            writer.jump_forward()
        is_whole = self._grammar.done and not writer.is_on_detour
        has_room = self.transcript.room > 0
        if writer.has_ended or (is_whole and not (has_room and writer.may_extend_number)):
            self.finish = "stop"
        elif not has_room:
            self.finish = "length"

    # For the caller

    def take_repairs(self) -> Iterator[Delta]:
        """Yield the certain text as far as its last repair, in deltas that each end inside the value repaired."""
        repairs = self._grammar.repairs
        while repairs and (first := _NOT_BLANK.search(self._grammar.text, repairs[0].offset, self._certain_length)):
            yield Delta(self._take_text(first.end()), repairs=[repairs.pop(0)])

    def take_delta(self) -> Delta | None:
        """Return what has become certain since the last delta, if anything has."""
        text = self._take_text(self._certain_length)
        reasoning = self._reasoning.take_text()
        if not (text or reasoning or self.is_over):
            return None
        output_tokens = len(self.transcript) - self.prompt_length
        usage = Usage(self.prompt_length, output_tokens, self._reasoning.token_count, self.cached_tokens)
        return Delta(text, reasoning, finish=self.finish, usage=usage, logprobs=self._take_logprobs())

    @property
    def _certain_length(self) -> int:
        is_whole = self.finish and not self._writer.is_on_detour
        return len(self._grammar.text) if is_whole else self._writer.certain_length

    def _take_text(self, end: int) -> str:
        start, self._sent_length = self._sent_length, max(end, self._sent_length)
        return self._decoder.decode(self._grammar.text[start:end])

    def _take_logprobs(self) -> list[TokenLogprob]:
        if not self._logprobs:
            return []
        incomplete_character, _ = self._decoder.getstate()
        length = self._sent_length - len(incomplete_character)
        return self._logprobs.take(self._grammar.text, length, is_last=self.finish is not None)


def _pays(chance: float, tokens: int, step_cost: float) -> bool:
    """Whether some more tokens of a draft, which are right with this chance, save more than they waste."""
    return chance * step_cost >= (1 - chance) * tokens
