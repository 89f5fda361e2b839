"""Picks each prompt's examples from a pool of labelled ones."""

from __future__ import annotations

import hashlib
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from jsonrail._calls._size import CHARACTERS_A_TOKEN
from jsonrail._calls.prompting._examples import Example, Examples, answer_data
from jsonrail._calls.prompting._excerpts import excerpt
from jsonrail._calls.prompting._material import Material
from jsonrail._calls.prompting._messages import has_media, source_text, texts, to_messages
from jsonrail._calls.prompting._similarity import SimilarityIndex, terms_of, words_of
from jsonrail._evidence._locator import Counts, Locator, counts_of
from jsonrail._outputs._json_data import json_data
from jsonrail._outputs._kinds import CompiledOutput, JsonOutput
from jsonrail._outputs._walker import admits_null, applicable_nodes, member_nodes
from jsonrail._sources import Source
from jsonrail._types._errors import ConfigError
from jsonrail._types._label import Label
from jsonrail._types._options import ExamplePool, Task
from jsonrail._types._prompts import SYSTEM_ROLES, Message, Prompt
from jsonrail_schema._for_sdk import Node, dumps

_PAIRS_HINT = 'Give a list of (prompt, answer) pairs, such as [("Send it to Oslo.", {"city": "Oslo"})].'
#: The places of values are learned from the latest rows that have this many characters in all, and from the examples
#: that a prompt is shown. That takes a second or two.
_LEARNED_CHARACTERS = 200_000
#: They are neither learned from a longer text than this, nor looked for in one.
_LONGEST_LOCATED = 20_000


class Nearest(ExamplePool):
    """The option `examples` for a pool of labelled rows: each prompt is shown those that are most like it.

    A row is never shown its own label. The pool's files are read when it is first needed, in a worker thread.

    Args:
        labelled: Pairs of a prompt, or a `Task`, and its right answer. Of two pairs with one text, the later counts.
            The answer may be a `Label`, which is used only if all of it has been checked.
        k: How many examples each prompt gets.
        tokens: A longer example is cut down to the passages around its values.
    """

    def __init__(self, labelled: Iterable[tuple[Prompt | Task, Any]], k: int = 2, *, tokens: int = 1_000) -> None:
        for name, count in (("k", k), ("tokens", tokens)):
            if not isinstance(count, int) or count < 1:
                raise ConfigError(f"{name} is {count!r}.", hint="Give a whole number from 1.")
        self._pairs = list(labelled)
        for number, pair in enumerate(self._pairs, 1):
            if not (isinstance(pair, tuple | list) and len(pair) == 2):
                raise ConfigError(f"Example {number} is not a pair.", hint=_PAIRS_HINT)
        self.k = k
        self.tokens = tokens
        self._lock = threading.Lock()
        self._pool: Pool | None = None

    def __repr__(self) -> str:
        return f"Nearest({len(self._pairs):,} examples, k={self.k})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process, such as a worker of a task queue, builds an index of its own.
        return Nearest, (self._pairs, self.k), {"tokens": self.tokens}

    def _check(self, output: CompiledOutput) -> None:
        pool = self._read()
        for row in pool.rows:
            pool.answer_of(row, output)

    def _pick(self, prompt: Prompt, task: Task | None, output: CompiledOutput, part_tokens: int | None) -> Examples:
        pool = self._read()
        text = Text.of(prompt)
        own = pool.own_rows(text, task.id if task else None)
        picked = [
            (row, Example(row.number, row.turns(), pool.answer_of(row, output), similarity))
            for row, similarity in pool.most_like(text, own, self.k)
        ]
        tokens = min(self.tokens, part_tokens // self.k) if part_tokens else self.tokens
        return PickedExamples(pool, own, picked, output, tokens * CHARACTERS_A_TOKEN)

    def _read(self) -> Pool:
        with self._lock:
            if self._pool is None:
                self._pool = Pool(self._pairs)
            return self._pool


@dataclass(frozen=True)
class Text:
    """What is compared of a prompt: its files, or else what its user has said."""

    terms: tuple[str, ...]
    #: It is equal for two prompts that differ only in case, spacing, punctuation and instructions.
    key: bytes
    has_media: bool
    length: int

    @classmethod
    def of(cls, prompt: Prompt) -> Text:
        material = Material.of(prompt, with_pdfs=True)
        if material:
            text, media = material.contents.text, [page.digest for page in material.contents.scans]
        else:
            messages = to_messages(prompt)
            text = source_text(messages) or "\n".join(texts(messages))
            media = [repr(messages)] if has_media(messages) else []
        words = words_of(text)
        key = hashlib.sha256(repr([words or text.split(), media]).encode()).digest()
        return cls(terms_of(words), key, bool(media), len(text))


@dataclass(frozen=True, eq=False)
class Row:
    """One labelled pair of a pool."""

    #: Its place among the caller's pairs, counted from 1.
    number: int
    prompt: Prompt
    id: Any
    answer: Any
    text: Text
    #: The option `source` of its task.
    source: str | None
    #: Its excerpts so far, by their room and by the answer, which two outputs may spell differently.
    excerpts: dict[tuple[int, str], tuple[str, Any] | None] = field(default_factory=dict)

    @property
    def source_length(self) -> int:
        return len(self.source) if self.source else self.text.length

    @property
    def shows_places(self) -> bool:
        """Whether the places of its values can be learned from."""
        return bool(self.source or not self.text.has_media) and self.source_length <= _LONGEST_LOCATED

    def turns(self) -> list[Message]:
        """Return its messages. Text is kept, since a PDF takes long to read, but pictures would take much memory."""
        return _turns(self.prompt) if self.text.has_media else self._kept_turns

    @cached_property
    def _kept_turns(self) -> list[Message]:
        return _turns(self.prompt)


class Pool:
    """The rows of a `Nearest`, read and indexed."""

    def __init__(self, pairs: Sequence[tuple[Prompt | Task, Any]]) -> None:
        rows = [
            _row(number, prompt, answer.value if isinstance(answer, Label) else answer)
            for number, (prompt, answer) in enumerate(pairs, 1)
            if not isinstance(answer, Label) or answer.is_complete
        ]
        by_key = {row.text.key: row for row in rows}
        self.rows = list(by_key.values())
        self._index = SimilarityIndex([row.text.terms for row in self.rows])
        self._lock = threading.Lock()
        self._with_media = {index for index, row in enumerate(self.rows) if row.text.has_media}
        #: The indexes of the rows, by the key of their text and by the repr of their id.
        self._known_as: dict[bytes | str, set[int]] = defaultdict(set)
        for index, row in enumerate(self.rows):
            self._known_as[row.text.key].add(index)
            if row.id is not None:
                self._known_as[repr(row.id)].add(index)

    def own_rows(self, text: Text, task_id: Any) -> set[int]:
        """Return the indexes of the rows that hold a prompt's own label."""
        return {*self._known_as.get(text.key, ()), *self._known_as.get(repr(task_id), ())}

    def most_like(self, text: Text, own: set[int], count: int) -> list[tuple[Row, float]]:
        # The model may not take images.
        left_out = own if text.has_media else own | self._with_media
        return [(self.rows[index], share) for index, share in self._index.most_like(text.terms, count, left_out)]

    def locator(self, source: Source, output: CompiledOutput, own: set[int], shown: Sequence[Row]) -> Locator:
        with self._lock:
            learned, counts = self._learned
        added = [row for row in shown if row.shows_places and row not in learned]
        left_out = [self.rows[index] for index in own if self.rows[index] in learned]
        return Locator(source, output, [counts, _counts_of(added)], _counts_of(left_out))

    @cached_property
    def _learned(self) -> tuple[set[Row], Counts]:
        latest = sorted((row for row in self.rows if row.shows_places), key=lambda row: -row.number)
        sizes = accumulate(row.source_length for row in latest)
        rows = [row for row, size in zip(latest, sizes, strict=True) if size <= _LEARNED_CHARACTERS]
        return set(rows), _counts_of(rows)

    def answer_of(self, row: Row, output: CompiledOutput) -> Any:
        """Return a row's label as the data of a right reply. One that does not fit the output is a `ConfigError`."""
        is_json = isinstance(output, JsonOutput)
        return answer_data(row.number, self._completed(row.answer, [output.tree]) if is_json else row.answer, output)

    def _completed(self, label: Any, nodes: Sequence[Node]) -> Any:
        """Put a label's keys in the schema's order, with a null where it leaves out what other labels have."""
        if isinstance(label, list):
            nodes = applicable_nodes(nodes, label)
            return [self._completed(item, member_nodes(nodes, index)) for index, item in enumerate(label)]
        if not isinstance(label, dict):
            return label
        nodes = applicable_nodes(nodes, label)
        members = {key: self._completed(member, member_nodes(nodes, str(key))) for key, member in label.items()}
        objects = [node for node in nodes if node.properties]
        if len(objects) != 1:
            return members
        for key in objects[0].properties:
            is_required, is_nullable = key in objects[0].required, admits_null(member_nodes(nodes, key))
            if is_required and is_nullable and key in self._labelled_keys:
                members.setdefault(key, None)
            elif not (is_required or is_nullable) and members.get(key) is None:
                # A label's null says that a value is absent, which this field can say only by leaving out its key.
                members.pop(key, None)
        return {key: members[key] for key in (*objects[0].properties, *members) if key in members}

    @cached_property
    def _labelled_keys(self) -> set[str]:
        """A field that no label has was not looked at, so a null there would teach the model to leave it out."""
        return set(_keys(json_data([row.answer for row in self.rows], skip_unset=True)))


class PickedExamples(Examples):
    """The examples of one prompt, each cut to `room` characters. Unlike a caller's list, they can be shortened."""

    has_pool = True

    def __init__(
        self, pool: Pool, own: set[int], picked: Sequence[tuple[Row, Example]], output: CompiledOutput, room: int
    ) -> None:
        self._pool, self._own, self._picked, self._output = pool, own, picked, output
        self._locator: Locator | None = None
        # Models follow most closely what they have read last, so that is the most similar example.
        super().__init__([fitted for pair in reversed(picked) if (fitted := self._fitted(*pair, room))])

    def shortened(self, rest: int) -> Examples | None:
        sizes = [_size(example) for example in self.shown]
        if not sizes or sum(sizes) < rest:
            return None
        room = max(sizes)
        if len(self._picked) > 1 and room < 400 * CHARACTERS_A_TOKEN:
            # One whole example teaches more than the scraps of two.
            return PickedExamples(self._pool, self._own, self._picked[: len(self._picked) // 2], self._output, room)
        return PickedExamples(self._pool, self._own, self._picked, self._output, room // 2)

    def locator(self, source: Source) -> Locator | None:
        if self._locator is None and isinstance(self._output, JsonOutput) and len(source.text) <= _LONGEST_LOCATED:
            self._locator = self._pool.locator(source, self._output, self._own, [row for row, _ in self._picked])
        return self._locator

    def _fitted(self, row: Row, example: Example, room: int) -> Example | None:
        if _size(example) <= room:
            return example
        if row.text.has_media:
            return None
        key = room, dumps(example.answer)
        if key not in row.excerpts:
            row.excerpts[key] = excerpt("\n\n".join(texts(example.messages)), example.answer, self._output, room)
        cut = row.excerpts[key]
        return replace(example, messages=to_messages(cut[0]), answer=cut[1]) if cut else None


def _row(number: int, given: Prompt | Task, answer: Any) -> Row:
    task = given if isinstance(given, Task) else Task(given)
    try:
        return Row(number, task.prompt, task.id, answer, Text.of(task.prompt), task.options.get("source"))
    except ConfigError as error:
        raise ConfigError(f"The prompt of example {number} is unusable. {error.message}", hint=error.hint) from error


def _turns(prompt: Prompt) -> list[Message]:
    """Return an example's messages, with a PDF as its text. Many templates refuse a second system message."""
    material = Material.of(prompt, with_pdfs=True)
    messages = to_messages(material.showing(material.contents) if material else prompt)
    turns = [message for message in messages if message.get("role") not in SYSTEM_ROLES]
    return turns or [{**message, "role": "user"} for message in messages]


def _counts_of(rows: Sequence[Row]) -> Counts:
    sources = (row.source or "\n\n".join(texts(row.turns())) for row in rows)
    return counts_of(zip(sources, (json_data(row.answer, skip_unset=True) for row in rows), strict=True))


def _size(example: Example) -> int:
    return sum(map(len, texts(example.messages))) + len(dumps(example.answer))


def _keys(data: Any) -> Iterator[str]:
    if isinstance(data, Mapping):
        yield from data
        data = list(data.values())
    for member in data if isinstance(data, list) else ():
        yield from _keys(member)
