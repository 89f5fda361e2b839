"""The public face: text or bytes in, events and a value out."""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, overload

from jsonrail._compiling._output import CompiledOutput, compile_output
from jsonrail._types._errors import ConfigError, Runaway
from jsonrail._types._events import Event, Repair
from jsonrail._types._guard_options import GuardOptions, Limits
from jsonrail._types._outputs import Output, T, Tagged
from jsonrail.guard._faults import runaway, truncated
from jsonrail.guard.replies._json import JsonReader
from jsonrail.guard.replies._languages import LanguageReader
from jsonrail.guard.replies._loops import Loops
from jsonrail.guard.replies._reader import ReplyReader
from jsonrail.guard.replies._tagged import TaggedReader
from jsonrail_schema import JsonrailError
from jsonrail_schema._for_sdk import shared_allowance

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from jsonrail_schema import Plan

    Plans: TypeAlias = Plan | Sequence[Plan] | None

_DEFAULT_LIMITS = Limits()
#: ReplyReaders slice their text at each change of mode, so a large piece is given to them in parts.
_PART = 8192
#: A longer piece may hold many strings, so its patterns share one allowance of time.
_SHORT = 64
_Decoder = codecs.getincrementaldecoder("utf-8")


class Guard(Generic[T]):
    """Reads one reply as it arrives, and raises at the first character that makes it hopeless.

    With `repair=False` it takes strict JSON only. `plan` is the `Plan` whose wire shape the text has, or for a
    `Tagged` output one for each tag. After an error the guard stays failed.
    """

    @overload
    def __init__(
        self,
        output: Output[T] | CompiledOutput,
        *,
        repair: bool = True,
        limits: Limits | None = None,
        plan: Plans = None,
    ) -> None: ...

    @overload
    def __init__(
        self, output: TypeForm[T], *, repair: bool = True, limits: Limits | None = None, plan: Plans = None
    ) -> None: ...

    def __init__(self, output: Any, *, repair: bool = True, limits: Limits | None = None, plan: Plans = None) -> None:
        self._start(compile_output(output), plan, GuardOptions(repair=repair, limits=limits or _DEFAULT_LIMITS))

    @classmethod
    def _with_options(cls, compiled: CompiledOutput, plan: Plans, options: GuardOptions) -> Guard[Any]:
        """How the attempt loop makes a guard. Some of its options are not in the public constructor."""
        guard = cls.__new__(cls)
        guard._start(compiled, plan, options)
        return guard

    def _start(self, compiled: CompiledOutput, plan: Plans, options: GuardOptions) -> None:
        self._limits = options.limits
        self._reader: ReplyReader
        if compiled.language:
            self._reader = LanguageReader(compiled.language, options)
        elif isinstance(compiled.output, Tagged):
            plans = [None] * len(compiled.spans) if plan is None else plan
            if not isinstance(plans, Sequence) or len(plans) != len(compiled.spans):
                raise ConfigError("A Tagged output takes one plan for each tag.", hint="Pass them as a sequence.")
            self._reader = TaggedReader(compiled, plans, options)
        elif isinstance(plan, Sequence):
            raise ConfigError("Only a Tagged output takes several plans.", hint="Pass one Plan.")
        else:
            self._reader = JsonReader(compiled, plan, options)
        self._loops = Loops(options)
        self._decoder = _Decoder("surrogateescape")
        self._half = ""
        self._size = 0
        self._error: BaseException | None = None
        self._result: tuple[T] | None = None
        #: A valid answer has been followed by a loop. Stop reading and call `finish`: further text is ignored.
        self.settled = False

    def feed(self, text: str | bytes) -> list[Event]:
        """Read more of the reply. Bytes are UTF-8. If it raises, `drain` has the events from before the fault."""
        if self._error:
            raise self._error
        if self._result:
            raise ConfigError("This guard has finished.", hint="Make a new Guard for each reply.")
        if not isinstance(text, str):
            if not isinstance(text, bytes | bytearray | memoryview):
                raise ConfigError(f"A guard reads str or bytes, not {type(text).__name__}.", hint="Skip empty deltas.")
            text = self._decoder.decode(text)
        if self._half or not text.isascii():
            text = self._whole_characters(self._half + text)
        try:
            if len(text) <= _SHORT:
                self._read(text)
            else:
                with shared_allowance():
                    for start in range(0, len(text), _PART):
                        self._read(text[start : start + _PART])
        except BaseException as error:
            self._fail(error)
            raise
        return self.drain()

    def finish(self) -> T:
        """The validated value. The last events, if any, are then in `drain`."""
        if self._error:
            raise self._error
        if self._result is None:
            try:
                if (self._half or self._decoder.getstate()[0]) and not (self.settled or self.complete):
                    raise truncated("inside a character", self._size, self._reader.pointer())
                self._result = (self._reader.result() if self.settled else self._reader.finish(),)
            except BaseException as error:
                self._fail(error)
                raise
        return self._result[0]

    def drain(self) -> list[Event]:
        """The events that `feed` has not returned: those before a fault, or those that `finish` made."""
        events, self._reader.events = self._reader.events, []
        return events

    def snapshot(self, *, exact: bool = False) -> Any:
        """The value so far, as plain dicts and lists that will never change. None before there is anything.

        With `exact`, a JSON output has a Decimal wherever a float would lose digits.
        """
        document = self._reader.document_at("") if exact else None
        return document.exact() if document else self._reader.snapshot()

    def item(self, pointer: str, value: Any) -> Any:
        """A finished list element from a `ValueDone`, validated as the caller's element type."""
        document = self._reader.document_at(pointer)
        return document.item(pointer, value) if document else value

    @property
    def repairs(self) -> tuple[Repair, ...]:
        return tuple(self._reader.repairs)

    @property
    def revision(self) -> int:
        """Grows when `snapshot` would give something new, and only then."""
        return self._reader.revision

    @property
    def complete(self) -> bool:
        """A whole, valid document has been read, and it led the reply."""
        return self._reader.complete and not self._error

    @property
    def tentative(self) -> bool:
        """The document being read came after prose, so a `Restart` may yet take it back."""
        return self._reader.tentative

    @property
    def thinking(self) -> bool:
        """The reply is inside a block of reasoning."""
        return self._reader.thinking

    def _whole_characters(self, text: str) -> str:
        """Join surrogate pairs, which a server may split between frames, and drop a leading byte order mark."""
        self._half = text[-1:] if "\ud800" <= text[-1:] <= "\udbff" else ""
        text = text.removesuffix(self._half).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
        return text if self._size else text.lstrip("\ufeff")

    def _read(self, text: str) -> None:
        if self.settled:
            return
        reader, limits, base, done = self._reader, self._limits, self._size, 0
        self._size += len(text)
        text = text[: limits.size - base]
        try:
            for loop in self._loops.scan(text):
                reader.feed(text[done : loop.end - base])
                done = loop.end - base
                if not reader.excuses(loop):
                    error = runaway("repetition", limits.repetition, loop.end - 1)
                    error.pointer = reader.pointer()
                    raise error
            reader.feed(text[done:])
        except Runaway as error:
            self.settled = error.kind != "depth" and reader.settle()
            if not self.settled:
                raise
        if self._size > limits.size and not self.settled:
            raise runaway("size", limits.size, limits.size)

    def _fail(self, error: BaseException) -> None:
        self._error = error
        if isinstance(error, JsonrailError) and error.partial is None:
            error.partial = self._reader.snapshot()
