"""One JSON document of a reply: its chain of parser, decoder and builder, and the final verdict."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

from jsonrail._guard._errors import from_check, invalid
from jsonrail._guard.checking._builder import Builder, Partial
from jsonrail._guard.checking._coercion import Reading, coerce, is_foreign
from jsonrail._guard.checking._frames import events_of
from jsonrail._guard.checking._items import item_types, needs_whole_value, validate_item
from jsonrail._guard.checking._numbers import with_exact_numbers
from jsonrail._guard.checking._positions import PositionTracker
from jsonrail._guard.checking._quoted import QuotingBuilder
from jsonrail._guard.syntax._parser import Parser
from jsonrail._outputs._kinds import JsonOutput
from jsonrail._outputs._shapes import FOREIGN
from jsonrail._types._errors import InvalidOutput, Misquoted
from jsonrail._types._events import Event, Repair, Restart, ValueDone
from jsonrail._types._guard_options import GuardOptions
from jsonrail_schema import JsonrailError, Plan, SchemaError, simplify
from jsonrail_schema._for_sdk import BranchChoice, BranchRecorder, Sink, feed_value, split_pointer

if TYPE_CHECKING:
    from jsonrail._guard.checking._typed_view import TypedView
    from jsonrail._outputs._validators import PartType


class Document:
    """A document that starts at the offset `start` of the reply, and whose pointers all begin with `pointer`.

    Feed its text to `parser`. When that is whole, call `validate`. If the document then proves to be the answer, and
    not a draft or an example, call `result`.
    """

    def __init__(
        self, compiled: JsonOutput, plan: Plan | None, start: int, options: GuardOptions, *, pointer: str = ""
    ) -> None:
        self._compiled = compiled
        self._shapes = compiled.shapes
        self._type = compiled.python_type
        self._plan = plan
        self._options = options
        self._pointer = pointer
        self._validated: Any = None
        self.start = start
        self.builder = self._new_builder(options)
        #: It is needed only for a Python type with a union whose branches could be taken for one another.
        self._branches: BranchRecorder | None = None
        if plan and (self._type or compiled.stands_in_for_type):
            self._branches = plan.branch_recorder(self.builder.open_container)
        elif self._type and self._type.has_class_unions and not options.branch_choices:
            own_plan = _own_plan(compiled)
            self._branches = own_plan.branch_recorder(self.builder.open_container) if own_plan else None
        self.builder.knows_branches = bool((plan and self._branches) or options.branch_choices)
        self.parser = self._new_parser()

    def _new_builder(self, options: GuardOptions) -> Builder:
        kind = QuotingBuilder if self._compiled.has_quoted and options.source else Builder
        return kind(self._compiled, options, self._pointer)

    def _new_parser(self) -> Parser:
        builder = self.builder
        listeners: list[Callable[[int, int], None]] = []
        if isinstance(builder, QuotingBuilder):
            listeners.append(builder.on_scalar)
        if self._options.track_positions:
            tracker = PositionTracker(builder, self._decoder)
            listeners.append(tracker.on_scalar)
            sink = tracker.sink
        else:
            sink = self._decoder(builder)

        def on_scalar(start: int, end: int) -> None:
            for listener in listeners:
                listener(start, end)

        return Parser(sink, builder, self.start, self._options, on_scalar=on_scalar if listeners else None)

    def _decoder(self, sink: Sink) -> Sink:
        if self._plan is None:
            return sink
        return self._branches.decoder(sink) if self._branches else self._plan.decoder(sink)

    # The verdict

    def validate(self) -> None:
        """Judge the whole document, and raise `InvalidOutput` if it fails. A function output is not run yet."""
        try:
            self._validated = self._verdict(self.builder)
        except InvalidOutput:
            if not (self._options.coerce and self._try_coercion()):
                raise
        else:
            if self._options.coerce and self.builder.foreign_error:
                self._try_coercion()

    def result(self) -> Any:
        """The caller's value. Call it once, for the document that is the answer: it runs a function output."""
        if self.builder.foreign_error:
            self.builder.foreign_error.offset = self._last_offset
            raise self.builder.foreign_error
        if isinstance(self.builder, QuotingBuilder):
            if error := self.builder.refused_losses(self._last_offset):
                raise error
            self.builder.account_for_withdrawn(self._last_offset)
        if not self._compiled.calls_functions:
            return self._validated
        from jsonrail._outputs._validators import run_calls  # It imports Pydantic.

        return run_calls(self._validated)

    @property
    def _last_offset(self) -> int:
        return self.parser.offset - 1

    def _verdict(self, builder: Builder) -> Any:
        """The validated value. For a JSON Schema, the builder has already checked every keyword."""
        if builder.errors:
            raise self._error_of(builder)
        if self._type is None:
            return builder.value
        from jsonrail._guard.checking._pydantic import refuse_misreadings, validate  # It imports Pydantic.

        if builder.suspects:
            try:
                refuse_misreadings(self._type.whole, builder.suspects, builder.value, self._options.context)
            except InvalidOutput as error:
                error.offset = self._last_offset
                if (error.keyword, error.pointer) != (FOREIGN, self._pointer):
                    raise
                builder.foreign_error = error
        validator = self._validator(self._type.whole, builder.value)
        return validate(validator, builder.value, self._pointer, self._options.context, self._last_offset)

    def _validator(self, part: PartType, value: Any, steps: Sequence[str] = ()) -> Callable[..., Any]:
        """What validates the value at `steps` as this type. In unions, it keeps to the branches that were written."""
        choices = self.branch_choices(value, steps)
        if not choices:
            return part.validate
        from jsonrail._guard.checking._branches import validate_as_written  # It imports Pydantic.

        return partial(validate_as_written, self._compiled.branch_types, part, choices)

    def _error_of(self, builder: Builder) -> InvalidOutput:
        """The error for a builder that has read past broken rules."""
        is_misquoted = isinstance(builder.errors.named[0], Misquoted)
        if is_misquoted and isinstance(builder, QuotingBuilder):
            builder.add_losses(builder.errors)
        if not (self._options.all_errors or (is_misquoted and len(builder.errors.named) > 1)):
            return builder.errors.first(self._last_offset)
        if self._type and self._options.all_errors:
            from jsonrail._guard.checking._pydantic import add_further_errors  # It imports Pydantic.

            validator = self._validator(self._type.whole, builder.value)
            add_further_errors(builder.errors, validator, builder.value, self._pointer, self._options.context)
        return builder.errors.as_one(self._last_offset)

    # Coercion

    def _try_coercion(self) -> bool:
        """Put the document's one other reading in its place. Returns False if there is not exactly one."""
        written = self.builder
        builder = self._new_builder(replace(self._options, coerce=False))
        try:
            reading = coerce(with_exact_numbers(written.value, written.rounded), self._shapes.root, self._plan)
            if reading is None or not reading.coercions:
                return False
            feed_value(reading.value, builder)
            self._carry_branches_over(reading, builder)
        except InvalidOutput as error:
            error.offset = self._last_offset
            raise
        except JsonrailError as error:
            raise from_check(error, self._last_offset) from error
        self._validated = self._verdict(builder)
        if isinstance(builder, QuotingBuilder) and isinstance(written, QuotingBuilder):
            builder.losses[:0] = written.losses
        take_over(builder, written, reading, self._pointer, self.start)
        self.builder = builder
        return True

    def _carry_branches_over(self, reading: Reading, builder: Builder) -> None:
        """Apply what is known of the union branches that the model wrote to the coerced copy of the value."""
        if not (self._plan and self._branches):
            return
        decoded = self.builder
        if reading.changes_root:
            # The decoder has yet to see what lay inside the wrong root.
            decoded = Builder(self._compiled, self._options)
            self._branches = self._plan.branch_recorder(decoded.open_container)
            feed_value(reading.new_root, self._decoder(decoded))
        if self._branches:
            self._branches.carry_over(decoded.value, builder.value)

    # Questions about the document

    def branch_choices(self, value: Any, steps: Sequence[str] = ()) -> Sequence[BranchChoice]:
        """The branches that the model wrote within the value at `steps`, where the value alone does not show them."""
        if self._branches is None:
            return () if steps else self._options.branch_choices
        try:
            return self._branches.choices(value, steps)
        except RecursionError:
            raise invalid("The value is nested too deeply for Pydantic.", "depth", self._pointer) from None

    def as_written(self, pointer: str, text: str) -> str:
        """What the model wrote for a finished string. A quoted one may have been given the source's spelling."""
        if isinstance(self.builder, QuotingBuilder):
            return self.builder.written_strings.get((pointer, text), text)
        return text

    def is_its_schema(self) -> bool:
        """Whether the model copied out the schema, which an object with optional keys would let pass."""
        schema = self._compiled.schema
        return "properties" in schema and bool(self.builder.value == schema)

    def is_foreign(self) -> bool:
        """Whether this is an object with none of the keys that the schema names."""
        return is_foreign(self.builder.value, self._shapes.root)

    def exact(self) -> Any:
        """A snapshot with a Decimal wherever a float would lose digits."""
        return with_exact_numbers(self.builder.snapshot(), self.builder.rounded)

    def typed_snapshot(self) -> Any:
        """The value so far as the caller's type, or None if there is none to show."""
        if self._type is None:
            return self.builder.snapshot()
        if self._compiled.calls_functions:
            return None
        if self._validated is not None:
            return self._validated
        return self._typed_view.of(self.builder.unfinished(), self.branch_choices)

    @cached_property
    def _typed_view(self) -> TypedView:
        from jsonrail._guard.checking._typed_view import TypedView  # It imports Pydantic.

        return TypedView(self._compiled, self._options.context)

    def item(self, pointer: str, value: Any) -> Any:
        """A finished element of a list, as the type of that list's elements."""
        if self._compiled.calls_functions:
            raise needs_whole_value(pointer)
        steps = split_pointer(pointer[len(self._pointer) :])
        along = self.builder.values_along(steps)
        # The kept copy has the digits of a Decimal, and the caller cannot have changed it.
        if len(along) > len(steps) and along[-1][0] is value:
            value = along[-1][1]
        types = item_types(self._shapes, steps, [kept for _, kept in along])
        candidates = [self._validator(each, value, steps) if each else None for each in types]
        return validate_item(candidates, value, pointer, self._options.context)


@lru_cache(maxsize=256)
def _own_plan(compiled: JsonOutput) -> Plan | None:
    """For a reply that has no plan: one that is used only for what it knows of the output's unions.

    The keys of such a reply show its classes too. Pydantic would take `{"order": 7, "reason": 5}` for an `Approve`,
    which ignores the reason that `Reject` refuses.
    """
    try:
        return simplify(compiled.schema, "local")
    except SchemaError:
        return None


def take_over(new: Builder, old: Builder, reading: Reading, pointer: str, start: int) -> None:
    """Make the events, repairs and positions of `new` continue those of `old`.

    The old builder stopped showing the value at its first broken rule, and the new one has the whole coerced value. For
    `["ebb", "Flood"]`, the old one has announced `/0`, so the events go on from `/1`. If the coercion changes what has
    been shown, they start over after a `Restart`. `pointer` and `start` are the document's pointer and offset.
    """
    new.events = old.events + _events_to_catch_up(new.events, old.partial(), reading, pointer)
    new.revision += old.revision

    # The new builder saw no text, so its only repairs are the quoted values that it left out.
    left_out = [replace(repair, offset=start) for repair in new.repairs]
    coerced = [Repair("coerced", start, pointer + where, written) for where, written in reading.coercions]
    new.repairs = old.repairs + coerced + left_out

    values_may_have_moved = reading.changes_root or left_out
    if not values_may_have_moved:
        finished = [event for event in events_of(reading.value, pointer) if type(event) is ValueDone]
        scalars = {event.pointer for event in finished if not isinstance(event.value, dict | list)}
        new.positions = {where: place for where, place in old.positions.items() if where in scalars}


def _events_to_catch_up(events: list[Event], shown: Partial, reading: Reading, pointer: str) -> list[Event]:
    if shown.value is None:
        return events
    announced = [
        event
        for event in events_of(shown.value, pointer)
        if type(event) is ValueDone and event.pointer not in shown.open_pointers
    ]
    indexes = [index for index, event in enumerate(events) if type(event) is ValueDone][: len(announced)]
    if reading.changes_root or [events[index] for index in indexes] != announced:
        return [Restart("The JSON had the wrong shape, and was read anew.", pointer), *events]
    return events[indexes[-1] + 1 :] if indexes else events
