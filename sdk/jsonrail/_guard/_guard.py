"""The guard's public face: text or bytes in, events and a value out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, TypeAlias, overload

from typing_extensions import TypeForm

from jsonrail._guard._errors import runaway, truncated
from jsonrail._guard._text import CharacterDecoder
from jsonrail._guard.replies._json import JsonReader
from jsonrail._guard.replies._languages import LanguageReader
from jsonrail._guard.replies._loops import LoopDetector
from jsonrail._guard.replies._reader import AnswerReader
from jsonrail._guard.replies._tagged import TaggedReader
from jsonrail._outputs._kinds import CompiledOutput, JsonOutput, TaggedOutput, TextOutput
from jsonrail._outputs._output import compile_output
from jsonrail._types._errors import ConfigError, Runaway
from jsonrail._types._events import Event, Repair
from jsonrail._types._evidence import doubts_of
from jsonrail._types._guard_options import GuardOptions, Limits, SourceIndex
from jsonrail._types._outputs import Output, T
from jsonrail_schema import JsonrailError, Plan
from jsonrail_schema._for_sdk import BranchChoice, shared_allowance

Plans: TypeAlias = Plan | Sequence[Plan] | None

_DEFAULT_OPTIONS = GuardOptions()
#: A reader slices its text at each change of state, so a large piece is given to it in parts of this length.
_PART_LENGTH = 8192
#: A piece that is longer than this may hold many strings, so their patterns share one allowance of time.
_SHORT_PIECE = 64


class Guard(Generic[T]):
    """Reads one reply as it arrives, and raises at the first character that makes it hopeless.

    Give it the reply piece by piece with `feed`, then call `finish` for the value. It does no I/O. After an error it
    stays failed.

    Args:
        output: A Python type, a JSON Schema, or a `Regex`, `Choice`, `Grammar` or `Tagged`.
        repair: Whether to read text that is not strict JSON, where it has only one meaning.
        limits: Where the reply becomes a `Runaway`.
        plan: The `Plan` in whose shape the reply is written. A `Tagged` output takes one for each tag.
        coerce: Whether to read valid JSON of the wrong shape, where exactly one reading fits. A document is then
            rejected at its end, not at its first broken rule.
        context: The validation context for Pydantic's validators.
        source: The text in which the output's `Quoted` values must stand.

    Raises:
        SchemaError: The output cannot be used.
        ConfigError: The output has `Quoted` values and there is no source, or the plans do not match the tags.
    """

    #: Whether a valid answer has been followed by a loop. Stop reading and call `finish`: further text is ignored.
    settled: bool

    @overload
    def __init__(
        self,
        output: Output[T] | CompiledOutput,
        *,
        repair: bool = True,
        limits: Limits | None = None,
        plan: Plans = None,
        coerce: bool = False,
        context: Any = None,
        source: str | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        output: TypeForm[T],
        *,
        repair: bool = True,
        limits: Limits | None = None,
        plan: Plans = None,
        coerce: bool = False,
        context: Any = None,
        source: str | None = None,
    ) -> None: ...

    def __init__(
        self,
        output: Any,
        *,
        repair: bool = True,
        limits: Limits | None = None,
        plan: Plans = None,
        coerce: bool = False,
        context: Any = None,
        source: str | None = None,
    ) -> None:
        options = _DEFAULT_OPTIONS
        if not repair or coerce or limits is not None or context is not None or source is not None:
            options = GuardOptions(
                repair=repair, limits=limits or options.limits, coerce=coerce, context=context, source=_index(source)
            )
        compiled = compile_output(output)
        if compiled.has_quoted and options.source is None:
            raise ConfigError(
                "The output has Quoted values, but there is no text to quote from.", hint="Pass it as source=..."
            )
        self._start(compiled, plan, options)

    def _start(self, compiled: CompiledOutput, plan: Plans, options: GuardOptions) -> None:
        self._limits = options.limits
        self._reader = _reader_for(compiled, plan, options)
        self._loops = LoopDetector(options)
        self._decoder = CharacterDecoder()
        #: How many characters have been read.
        self._size = 0
        self._error: BaseException | None = None
        self._is_finished = False
        self._value: T
        self.settled = False

    def feed(self, text: str | bytes) -> list[Event]:
        """Read more of the reply, and return the events that it brings.

        The reply may be cut anywhere, even inside a character. Bytes are UTF-8.

        Raises:
            OutputError: The reply is hopeless. `drain` then has the events from before the fault.
        """
        if self._error:
            raise self._error
        if self._is_finished:
            raise ConfigError("This guard has finished.", hint="Make a new Guard for each reply.")
        if not isinstance(text, str) or not text.isascii() or self._decoder.held_half:
            text = self._decoder.decode(text, is_first=not self._size)
        try:
            if len(text) <= _SHORT_PIECE:
                self._read(text)
            else:
                with shared_allowance():
                    for start in range(0, len(text), _PART_LENGTH):
                        self._read(text[start : start + _PART_LENGTH])
        except BaseException as error:
            self._fail(error)
            raise
        return self.drain()

    def finish(self) -> T:
        """Return the validated value of the whole reply. The last events, if any, are then in `drain`.

        Raises:
            OutputError: The reply is cut off, or has no valid answer.
        """
        if self._error:
            raise self._error
        if not self._is_finished:
            try:
                self._value = self._final_value()
            except BaseException as error:
                self._fail(error)
                raise
            self._is_finished = True
        return self._value

    def drain(self) -> list[Event]:
        """Return the events that `feed` has not returned: those before a fault, or those that `finish` made."""
        events, self._reader.events = self._reader.events, []
        return events

    def snapshot(self, *, exact: bool = False) -> Any:
        """Return the value so far, as plain dicts and lists that will never change, or None before there is any.

        Args:
            exact: Whether a JSON output has a `Decimal` wherever a float would lose digits.
        """
        document = self._reader.document_at("") if exact else None
        return document.exact() if document else self._reader.snapshot()

    def item(self, pointer: str, value: Any) -> Any:
        """Validate a finished list element, from a `ValueDone`, as the output's type for that element.

        Raises:
            InvalidOutput: The element is not valid.
            ConfigError: The element can only be validated as part of the whole value.
        """
        document = self._reader.document_at(pointer)
        return document.item(pointer, value) if document else value

    def doubtful(self) -> list[str]:
        """Return the pointers of the nulls that stand for `Quoted` values, and of the lists that have lost items."""
        return list(doubts_of(self.repairs))

    @property
    def repairs(self) -> tuple[Repair, ...]:
        """All that has been forgiven so far, in the order of the reply."""
        return tuple(self._reader.repairs)

    @property
    def revision(self) -> int:
        """A number that grows when `snapshot` would give something new, and only then."""
        return self._reader.revision

    @property
    def complete(self) -> bool:
        """Whether the reply began with a valid answer, which no further text could extend."""
        return self._reader.complete and not self._error

    @property
    def tentative(self) -> bool:
        """Whether the document that is being read came after prose, so that a `Restart` may yet take it back."""
        return self._reader.tentative

    @property
    def thinking(self) -> bool:
        """Whether the reply is inside a block of reasoning."""
        return self._reader.thinking

    def _read(self, text: str) -> None:
        """Give the reader some text. It stops at the end of each repetition, to judge that where it stands."""
        if self.settled:
            return
        reader, limits = self._reader, self._limits
        offset = self._size
        self._size += len(text)
        if self._size > limits.size:
            text = text[: limits.size - offset]
        try:
            for loop in self._loops.scan(text):
                reader.feed(text[: loop.end - offset])
                text, offset = text[loop.end - offset :], loop.end
                if not reader.allows_loop(loop):
                    error = runaway("repetition", limits.repetition, loop.end - 1)
                    error.pointer = reader.pointer()
                    raise error
            reader.feed(text)
        except Runaway as error:
            self.settled = error.kind != "depth" and reader.settle()
            if not self.settled:
                raise
        if self._size > limits.size and not self.settled:
            raise runaway("size", limits.size, limits.size)

    def _final_value(self) -> Any:
        if self.settled:
            return self._reader.result()
        if self._decoder.is_inside_character and not self.complete:
            raise truncated("inside a character", self._size, self._reader.pointer())
        return self._reader.finish()

    def _fail(self, error: BaseException) -> None:
        self._error = error
        if isinstance(error, JsonrailError) and error.partial is None:
            error.partial = self._reader.snapshot()


class CallGuard(Guard[Any]):
    """The guard as a call uses it, with options and findings that are not public."""

    def __init__(self, compiled: CompiledOutput, plan: Plans, options: GuardOptions) -> None:
        self._start(compiled, plan, options)

    def typed_snapshot(self) -> Any:
        """Return the value so far as the output's own type, or None before there is any."""
        return self._reader.typed_snapshot()

    def branch_choices(self) -> list[Sequence[BranchChoice]]:
        """For each JSON document of the finished value, what its plain data does not tell of its classes."""
        pointers = [""]
        if isinstance(self._reader, TaggedReader):
            pointers = [f"/spans/{index}/value/" for index in range(len(self._value.spans))]
        documents = filter(None, map(self._reader.document_at, pointers))
        return [document.branch_choices(document.builder.value) for document in documents]

    def pointer(self) -> str:
        """The pointer of the value that is being read."""
        return self._reader.pointer() or ""

    def as_written(self, pointer: str, text: str) -> str:
        """The string of a `ValueDone` as the model wrote it, before it took the source's spelling."""
        document = self._reader.document_at(pointer)
        return document.as_written(pointer, text) if document else text

    def positions(self) -> dict[str, tuple[int, int]]:
        """The start and end in the reply of each scalar and null of the finished value, by the caller's pointer.

        It needs the option `track_positions`. A string's quotes are included. A value is absent if its place cannot be
        known, or if the model did not write it.
        """
        if self._decoder.has_joined:
            return {}
        shift = self._decoder.dropped
        return {pointer: (start + shift, end + shift) for pointer, (start, end) in self._reader.positions().items()}

    def span_extents(self) -> list[tuple[str, int, int]]:
        """For a `Tagged` output: each span's begin tag, and the start and end in the reply of its JSON so far."""
        assert isinstance(self._reader, TaggedReader)
        shift = self._decoder.dropped
        return [(begin, start + shift, end + shift) for begin, start, end in self._reader.span_extents()]


def _index(source: str | None) -> SourceIndex | None:
    if source is None:
        return None
    from jsonrail._sources import Source  # It compiles many regexes, which most programs never need.

    index = Source(source)
    return index if source.strip() else None


def _reader_for(compiled: CompiledOutput, plan: Plans, options: GuardOptions) -> AnswerReader:
    match compiled:
        case JsonOutput():
            if isinstance(plan, Sequence):
                raise ConfigError("Only a Tagged output takes several plans.", hint="Pass one Plan.")
            return JsonReader(compiled, plan, options)
        case TextOutput():
            return LanguageReader(compiled.language, options)
        case TaggedOutput():
            plans = [None] * len(compiled.spans) if plan is None else plan
            if not isinstance(plans, Sequence) or len(plans) != len(compiled.spans):
                raise ConfigError("A Tagged output takes one plan for each tag.", hint="Pass them as a sequence.")
            return TaggedReader(compiled, plans, options)
    raise ConfigError("A guard reads text, and not tool calls.", hint="Give it the type of one tool's arguments.")
