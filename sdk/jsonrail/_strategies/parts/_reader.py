"""Reads the parts of one document, and makes one answer of them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import anyio

from jsonrail._calls._answer import Answer
from jsonrail._calls._question import Question
from jsonrail._calls._size import CHARACTERS_A_TOKEN, in_thread
from jsonrail._calls._task_groups import ungrouped
from jsonrail._calls.prompting._messages import MAX_SCANS
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._calls.throttling._slots import Slots, current_slot
from jsonrail._evidence._trees import Path, Tree, at_path, data_of, spans_of
from jsonrail._evidence._uncovered import find_uncovered
from jsonrail._outputs._kinds import JsonOutput
from jsonrail._outputs._walker import nodes_at
from jsonrail._sources import Source, Span
from jsonrail._strategies._assembly import assembled
from jsonrail._strategies._evidence import concluded
from jsonrail._strategies._omissions import LEFT_OUT_NOTE, Recovered, recovered_rows, with_rows
from jsonrail._strategies._samples import best_answer
from jsonrail._strategies._shelf import Division, Shelf
from jsonrail._strategies.parts._merging import Dispute, Merger, Offer, conformed, overruled
from jsonrail._strategies.parts._outline import joined
from jsonrail._strategies.parts._requests import PART_NOTE, Part, Reading, Requests
from jsonrail._types._errors import ConfigError, PromptTooLong, RateLimited, ServerError, TotalTimeout
from jsonrail._types._options import Task
from jsonrail._types._outputs import Choice
from jsonrail._types._result import Attempt, Timings
from jsonrail_schema import JsonrailError
from jsonrail_schema._for_sdk import abbreviate, child_pointer, split_pointer, walk

#: The most requests that one document has under way. More would spend their deadlines in a queue.
_CONCURRENCY = 8
#: A schema with fewer subschemas than this is within every server's limits.
_NARROW_SCHEMA = 40
#: The passages of a dispute may take this many characters even if the parts are smaller.
_MIN_SETTLEMENT = 4_000
_MERGE_HINT = "A Document is read in parts only for a JSON output or a Choice. Ask for one of those."
_SETTLE_NOTE = (
    "You are shown passages from a longer document. They suggest different answers, and some of them mislead. "
    "Give the answer that holds for the document as a whole, and name each thing once."
)


class Reader:
    """The state of one call with a document: the parts that are still to be read, and what the others gave."""

    def __init__(self, question: Question, endpoints: Sequence[Endpoint], shelf: Shelf | None = None) -> None:
        assert question.material
        self._question = question
        self._endpoints = endpoints
        self._shelf = shelf
        self._contents = question.material.contents
        self._requests = Requests(question, question.material)
        self._merger = Merger(question.output.tree, self._contents.text)
        self._started = anyio.current_time()
        #: The parts in the order of the document, each replaced by its reading once that is in.
        self._parts: list[Part | Reading] = []
        #: The readings that settled a dispute, or that gave rows which had been left out.
        self._later: list[Reading] = []
        self._recovered: list[Recovered] = []
        #: Rows that were left out have been asked for up to this offset.
        self._checked = 0
        self._is_limited = False
        self.attempts: list[Attempt] = []

    @property
    def is_done(self) -> bool:
        return all(isinstance(part, Reading) for part in self._parts)

    @property
    def tables(self) -> set[Path]:
        """The lists whose rows, as far as they have been read, will stay as they are."""
        return self._merger.tables

    @property
    def has_branches(self) -> bool:
        """Whether the class of some value shows only in how the model wrote it, and not in its data."""
        return any(reading.branches for reading in (*self._readings, *self._later))

    async def fits(self) -> bool:
        """Say whether the document is worth asking for whole. If it is not, it has been divided."""
        whole, part_tokens = self._requests.whole, self._question.settings.part_tokens
        has_many_scans = len(self._contents.scans) > MAX_SCANS
        if not self._can_merge():
            if has_many_scans:
                raise ConfigError(f"One request can hold at most {MAX_SCANS} scanned pages.", hint=_MERGE_HINT)
            return True
        parts = await self._narrowed(whole)
        size = part_tokens * CHARACTERS_A_TOKEN if part_tokens else whole.length
        if size < whole.length or has_many_scans:
            parts = await in_thread(lambda: [each for part in parts for each in self._requests.cut(part, size)])
        if len(parts) == 1 and self._shelf and isinstance(kept := await self._shelf.find(self._question), Division):
            parts = await in_thread(self._requests.divided, whole, kept)
        self._parts = list(parts)
        return len(parts) == 1

    async def divide_after(self, error: JsonrailError) -> None:
        """Divide a document whose one request has failed. If that would not help, the error is raised."""
        if not self._can_merge():
            if isinstance(error, PromptTooLong):
                error.hint = _MERGE_HINT
            raise self._requests.located(error, self._requests.whole)
        self._parts = list(await self._divided_after(error, self._requests.whole, self._question))

    async def read(self, count: int | None = None) -> Tree:
        """Read the next `count` parts, or all of them, and return the value of all the text up to there."""
        done = sum(isinstance(part, Reading) for part in self._parts)
        end = len(self._parts) if count is None else done + count
        try:
            wave, rest = self._parts[done:end], self._parts[end:]
            try:
                await self._read_all(wave)
            finally:
                # If a part has failed, the error gets what the others gave.
                self._parts[done:] = wave + rest
            await self._recover_rows()
        except JsonrailError as error:
            raise await self._with_what_was_read(error) from error.__cause__
        return (await in_thread(self._merged))[0]

    async def answer(self) -> Answer:
        """Settle the disputes between the parts, which have all been read, and validate the whole value."""
        try:
            tree, disputes = await in_thread(self._merged)
            conflicts = {child_pointer("", *path): groups for path, groups in self._merger.unsure_groups.items()}
            for dispute, value in zip(disputes, await self._settle(disputes), strict=True):
                tree = _with_value(tree, dispute.path, value)
                if others := overruled(dispute, value):
                    conflicts[child_pointer("", *dispute.path)] = others
            readings = [*self._later, *self._readings]
            tree = await in_thread(conformed, tree, [self._question.output.tree])
            first_token = self.attempts[0].timings.first_token if self.attempts else None
            timings = Timings(first_token, anyio.current_time() - self._started)
            answer = await assembled(self._question, self._contents.text, tree, readings, self.attempts, timings)
        except JsonrailError as error:
            raise await self._with_what_was_read(error) from error.__cause__
        return await in_thread(concluded, replace(answer, conflicts=conflicts))

    @property
    def _readings(self) -> list[Reading]:
        return [part for part in self._parts if isinstance(part, Reading)]

    def _can_merge(self) -> bool:
        output = self._question.output
        return isinstance(output, JsonOutput) or isinstance(output.output, Choice)

    async def _narrowed(self, part: Part) -> list[Part]:
        if len(walk(self._question.output.tree)) < _NARROW_SCHEMA:
            return [part]
        with anyio.move_on_after(self._question.settings.timeouts.first_token), suppress(ServerError):
            # If the backend is down, the first request deals with that.
            profile = await self._endpoints[0].backend.profile()
            return await in_thread(self._requests.narrowed, part, profile.target)
        return [part]

    def _merged(self) -> tuple[Tree, list[Dispute]]:
        tree, disputes = self._merger.merge([Offer(reading.tree, reading.part.spans) for reading in self._readings])
        return with_rows(tree, self._question.output.tree, self._recovered), disputes

    async def _with_what_was_read(self, error: JsonrailError) -> JsonrailError:
        error.attempts = tuple(self.attempts)
        if self._readings:
            error.partial = data_of((await in_thread(self._merged))[0])
        return error

    async def _read_all(self, parts: list[Part | Reading]) -> None:
        """Replace each part by its reading, or by those of its divisions. After a failure, no new request starts."""
        limiter = anyio.Semaphore(_CONCURRENCY)
        errors: list[JsonrailError] = []
        outcomes: dict[int, Reading | list[Part]] = {}

        async def read_one(part: Part) -> None:
            async with limiter:
                while not errors:
                    try:
                        outcomes[id(part)] = outcome = await self._read_or_divide(part)
                    except JsonrailError as error:
                        errors.append(error)
                        return
                    if not isinstance(outcome, list):
                        return
                    # The first division keeps this turn, so a limit that no part can meet shows after few requests.
                    part, *others = outcome
                    for other in others:
                        tasks.start_soon(read_one, other)

        def read_so_far(part: Part | Reading) -> list[Part | Reading]:
            outcome = outcomes.get(id(part), part)
            if not isinstance(outcome, list):
                return [outcome]
            return [each for smaller in outcome for each in read_so_far(smaller)]

        with ungrouped():
            async with anyio.create_task_group() as tasks:
                for part in parts:
                    if isinstance(part, Part):
                        tasks.start_soon(read_one, part)
        parts[:] = [each for part in parts for each in read_so_far(part)]
        if errors:
            raise errors[0]

    async def _read_or_divide(self, part: Part) -> Reading | list[Part]:
        question = await in_thread(self._requests.question, part)
        kept = await self._shelf.find(question) if self._shelf else None
        if isinstance(kept, Division):
            return await in_thread(self._requests.divided, part, kept)
        try:
            answer = kept or await self._ask(question)
        except JsonrailError as error:
            return await self._divided_after(error, part, question)
        if self._shelf and not kept:
            self._shelf.keep(answer)
        self.attempts += answer.attempts
        return await in_thread(self._requests.reading, part, answer)

    async def _ask(self, question: Question) -> Answer:
        """Once a rate limit has failed a part, the parts are bulk work, which waits a limit out."""
        if question.task is None and not self._is_limited:
            try:
                return await best_answer(self._within_deadline(question), self._endpoints)
            except RateLimited as error:
                if not error.retryable:
                    raise
                self.attempts += error.attempts
                self._is_limited = True
        if question.task is None:
            current_slot.set(await Slots(1).take())
            question = replace(question, task=Task(question.prompt))
        return await best_answer(self._within_deadline(question), self._endpoints)

    async def _divided_after(self, error: JsonrailError, part: Part, question: Question) -> list[Part]:
        self.attempts += error.attempts
        division = await in_thread(self._requests.division_after, part, error)
        parts = await in_thread(self._requests.divided, part, division) if division else []
        if not (division and parts):
            raise self._requests.located(error, part)
        if self._shelf:
            self._shelf.keep_division(question, error, division)
        return parts

    def _within_deadline(self, question: Question) -> Question:
        """Give a part's question the time that is left for the whole document."""
        timeouts, total = question.settings.timeouts, self._question.total_timeout
        if total is None:
            return question
        left = self._started + total - anyio.current_time()
        if left <= 0:
            raise TotalTimeout(f"The document was not read within {total:g} s.", hint="Raise Timeouts(total=...).")
        timeouts = replace(timeouts, total=left, no_progress=min(timeouts.no_progress or left, left))
        return replace(question, settings=replace(question.settings, timeouts=timeouts))

    async def _read_later(self, parts: Sequence[Part]) -> list[Reading]:
        read: list[Part | Reading] = list(parts)
        await self._read_all(read)
        readings = [reading for reading in read if isinstance(reading, Reading)]
        self._later += readings
        return readings

    @property
    def _part_size(self) -> int:
        return max(reading.part.length for reading in self._readings)

    async def _recover_rows(self) -> None:
        """Ask once more for the lines that look like rows and belong to none, in the text that has been read."""
        uncovered, parts = await in_thread(self._left_out)
        if parts:
            trees = [reading.tree for reading in await self._read_later(parts)]
            schema, text = self._question.output.tree, self._contents.text
            self._recovered += await in_thread(recovered_rows, trees, uncovered, schema, text)

    def _left_out(self) -> tuple[dict[str, list[Span]], list[Part]]:
        """Return the uncovered lines that have not been asked for yet, and the parts that ask for them."""
        text, outline = self._contents.text, self._requests.outline
        end = min((part.spans[0].start for part in self._parts if isinstance(part, Part)), default=len(text))
        tree, _ = self._merged()
        uncovered = {
            pointer: [span for span in spans if span.start >= self._checked]
            for pointer, spans in find_uncovered(tree, self._question.output.tree, text[:end]).items()
        }
        lines = [span for spans in uncovered.values() for span in spans]
        # A stream hands out the rows that have been read, and no row can be put among them afterwards.
        rows = [span for path in self.tables for span in spans_of(at_path(tree, path)) if span.end <= end]
        self._checked = max([self._checked, *(span.end for span in (*rows, *lines))])

        taken = sorted(span.start for span in spans_of(tree))
        records = joined((outline.record(span, taken) for span in lines), text)
        fields = self._requests.fields_with([tuple(split_pointer(pointer)) for pointer in uncovered])
        part = Part(tuple(records), fields, f"{PART_NOTE} {LEFT_OUT_NOTE}")
        return uncovered, self._requests.cut(part, self._part_size)

    async def _settle(self, disputes: Sequence[Dispute]) -> list[Tree]:
        """Ask again from the passages of the disputed values, and return the value for each dispute.

        If the passages need several requests, their answers may be in dispute too, with fewer passages each time.
        """
        source = self._question.source or Source(self._contents.text)
        settled: dict[Path, Tree] = {}
        still_open = list(disputes)
        while still_open:
            readings = await self._read_later(await in_thread(self._settlement_parts, still_open))
            offers = [Offer(reading.tree, reading.part.spans) for reading in readings]
            tree, again = await in_thread(Merger(self._question.output.tree, self._contents.text).merge, offers)
            sizes = {}
            for dispute in still_open:
                nodes = nodes_at(self._question.output.tree, dispute.path)
                settled[dispute.path] = await in_thread(dispute.settled_by, at_path(tree, dispute.path), nodes, source)
                sizes[dispute.path] = len(dispute.offers)
            still_open = [dispute for dispute in again if len(dispute.offers) < sizes.get(dispute.path, 0)]
        return [settled[dispute.path] for dispute in disputes]

    def _settlement_parts(self, disputes: Sequence[Dispute]) -> list[Part]:
        """Make one part of all the disputes, or as few as their passages fit in."""
        size = max(self._part_size, _MIN_SETTLEMENT)
        packs: list[list[Dispute]] = [[]]
        for dispute in disputes:
            if packs[-1] and self._settlement([*packs[-1], dispute], size).length > size:
                packs.append([])
            packs[-1].append(dispute)
        return [part for pack in packs for part in self._requests.cut(self._settlement(pack, size), size)]

    def _settlement(self, disputes: Sequence[Dispute], size: int) -> Part:
        outline, text = self._requests.outline, self._contents.text
        passages: list[Span] = []
        notes = [_SETTLE_NOTE]
        for dispute in disputes:
            unplaced, contenders = [], dispute.contenders
            for offer in contenders:
                spans = [span for span in spans_of(offer.tree) if span.end <= len(text)]
                if not spans:
                    unplaced.append(abbreviate(data_of(offer.tree), _MIN_SETTLEMENT // 8))
                    spans = [outline.line_about(f"{' '.join(dispute.path)} {unplaced[-1]}", offer.spans)]
                passages += (outline.passage(span, size // (3 * len(contenders))) for span in spans)
            if unplaced:
                name = ".".join(dispute.path) or "the answer"
                notes.append(f"For {name}, readers of single parts have suggested: {'; '.join(unplaced)}")
        fields = self._requests.fields_with([dispute.path for dispute in disputes])
        return Part(tuple(joined(passages, text)), fields, "\n".join(notes))


def _with_value(tree: Tree, path: Path, value: Tree) -> Tree:
    if not path:
        return value
    assert isinstance(tree, dict)
    return {**tree, path[0]: _with_value(tree[path[0]], path[1:], value)}
