"""A reply on its way through the guard, with the checks that need to know what was sent."""

from __future__ import annotations

import json
from collections.abc import Iterator

from jsonrail._types._errors import InvalidOutput, OutputError, StringCut
from jsonrail._types._options import Settings
from jsonrail.backends._base import Delta, JsonObject, JsonSchema
from jsonrail.calls._modes import Mode
from jsonrail.calls._quotes import QuotedPassages
from jsonrail.calls._recovery import ignored
from jsonrail.guard import Event, Guard, ValueDone
from jsonrail_schema import JsonrailError

# One network read can hold a whole reply. In pieces, it still gives a series of partial values.
_PIECE = 2048
# What every server that enforces schemas enforces. A broken bound or format proves nothing.
_ALWAYS_ENFORCED = {"type", "enum", "const", "required", "additionalProperties"}


class GuardedReply:
    """A `Reader` whose steps are lists of the guard's events."""

    def __init__(
        self, backend: str, mode: Mode, settings: Settings, passages: QuotedPassages | None, *, blames: bool = True
    ) -> None:
        self.guard = Guard._with_options(mode.compiled, mode.plan, settings.guard_options)
        self.compiled = mode.compiled
        self.value: object = None
        self.characters = 0
        #: More text has arrived than the guard has seen.
        self.behind = False
        self._backend = backend
        self._mode = mode
        self._blames = blames
        self._passages = passages if passages and mode.constraint else None
        self._text: list[str] = []
        self._reasoning: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._text)

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning)

    @property
    def thinking(self) -> bool:
        return self.guard.thinking

    @property
    def complete(self) -> bool:
        return self.guard.complete

    @property
    def settled(self) -> bool:
        return self.guard.settled

    @property
    def reshapes(self) -> bool:
        """The text is in another shape than the caller's."""
        from jsonrail_schema._for_sdk import Builder

        plan, sink = self._mode.plan, Builder()
        return not (plan is None or isinstance(plan, tuple) or plan.decoder(sink) is sink)

    def snapshot(self) -> object:
        return self.guard.snapshot()

    def feed(self, delta: Delta) -> Iterator[list[Event]]:
        if delta.reasoning:
            self._reasoning.append(delta.reasoning)
        text = delta.text
        for start in range(0, len(text), _PIECE):
            piece = text[start : start + _PIECE]
            self._text.append(piece)
            self.characters += len(piece)
            self.behind = start + _PIECE < len(text)
            try:
                events = self.guard.feed(piece)
            except OutputError as error:
                yield from self._uncut(self.guard.drain())
                raise self._blamed(error)  # noqa: B904  (it is the same error, or already names its cause)
            yield from self._uncut(events)
            if self.guard.settled:
                return

    def finish(self) -> Iterator[list[Event]]:
        try:
            self.value = self.guard.finish()
        except OutputError as error:
            raise self._blamed(error)  # noqa: B904
        yield from self._uncut(self.guard.drain())

    def _uncut(self, events: list[Event]) -> Iterator[list[Event]]:
        """The events, up to the first string that the grammar seems to have cut."""
        for index, event in enumerate(events if self._passages else ()):
            if type(event) is ValueDone and isinstance(event.value, str) and self._is_cut(event.value):
                yield [*events[:index]]
                raise StringCut(
                    f"The string ending {event.value[-40:]!r} seems cut where the prompt has a quotation mark.",
                    pointer=event.pointer,
                    hint="Allow another attempt, in which jsonrail asks without the grammar, or use the local engine.",
                )
        yield events

    def _is_cut(self, string: str) -> bool:
        # A server that needed repairs applied no grammar.
        return self._passages is not None and self._passages.cuts(string) and not self.guard.repairs

    def _blamed(self, error: OutputError) -> OutputError:
        if self._blames and isinstance(error, InvalidOutput) and self._breaks_constraint():
            return ignored(error, self._backend)
        return error

    def _breaks_constraint(self) -> bool:
        match self._mode.constraint:
            case None:
                return False
            case JsonSchema(schema):
                sent = dict(schema)
            case JsonObject():
                sent = {"type": "object"}
            case _:
                return self._mode.name == "full" and self._mode.plan is None
        try:
            guard = Guard(sent, repair=False)
            guard.feed(self.text)
            guard.finish()
        except JsonrailError as error:
            return self._proves_it(getattr(error, "keyword", None))
        return False

    def _proves_it(self, keyword: str | None) -> bool:
        # A server may pass reasoning through, ahead of the constrained part.
        if "</think>" in self.text:
            return False
        if keyword in ("syntax", "json"):
            return not _starts_json(self.text)
        # Anthropic's grammar does not hold an enum to its case.
        loose = keyword in ("enum", "const") and getattr(self._mode.plan, "target", None) == "anthropic"
        return keyword in _ALWAYS_ENFORCED and not loose


def _starts_json(text: str) -> bool:
    """By JSON's grammar alone, which lets through an empty reply, half a surrogate pair and a huge number."""
    try:
        json.loads(text, parse_constant=int)
    except json.JSONDecodeError as error:
        return error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
    except (ValueError, RecursionError):
        return False
    return True


def taken_back() -> InvalidOutput:
    return InvalidOutput(
        "The reply changed the meaning of text that had already been streamed.",
        keyword="ambiguous",
        hint="Call without streaming, so that the whole reply is read before any of it is passed on.",
    )
