"""One JSON document of a reply: parser, decoder and builder in a line, and the final verdict."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from jsonrail._compiling._output import CompiledOutput
from jsonrail._compiling._shapes import Shape, Shapes, Slot
from jsonrail._types._errors import ConfigError, InvalidOutput
from jsonrail._types._guard_options import GuardOptions
from jsonrail.guard.checking._builder import Builder
from jsonrail.guard.syntax._parser import Parser
from jsonrail_schema._for_sdk import split_pointer

if TYPE_CHECKING:
    from jsonrail_schema import Plan


class Document:
    def __init__(
        self,
        compiled: CompiledOutput,
        plan: Plan | None,
        start: int,
        options: GuardOptions,
        *,
        pointer: str = "",
    ) -> None:
        assert compiled.shapes is not None
        self._compiled = compiled
        self._shapes: Shapes = compiled.shapes
        self._pointer = pointer
        self.start = start
        self.builder = Builder(compiled.shapes, pointer, keeps_digits=compiled.has_decimals)
        sink = plan.decoder(self.builder) if plan else self.builder
        self.parser = Parser(sink, self.builder, start, options)
        #: The caller's value, once `validate` has passed.
        self.value: Any = None

    def validate(self) -> None:
        """Judge the whole document. For a JSON Schema, the builder has already checked every keyword."""
        if self._compiled.adapter is None:
            self.value = self.builder.value
            return
        from jsonrail.guard.checking._pydantic import validate

        self.value = validate(
            self._compiled.adapter.validate_json, self.builder.value, self._pointer, self.parser.offset - 1
        )

    def is_its_schema(self) -> bool:
        """Whether the model copied out the schema, which an object with optional keys would let pass."""
        schema = self._compiled.schema or {}
        return "properties" in schema and bool(self.builder.value == schema)

    def is_foreign(self) -> bool:
        """Whether this is an object with none of the keys that the schema names."""
        value, shapes = self.builder.value, self._shapes.root.objects
        if not (value and isinstance(value, dict) and all(shape.declared_keys for shape in shapes)):
            return False
        return all(shape.declared_keys.isdisjoint(value) for shape in shapes)

    def exact(self) -> Any:
        """A snapshot with a Decimal wherever a float would lose digits. Only the containers on the way are copied."""
        root, own = [self.builder.snapshot()], set[int]()
        for (*path, last), number in self.builder.rounded:
            parent: Any = root
            for step in path:
                if id(parent[step]) not in own:
                    parent[step] = parent[step].copy()
                    own.add(id(parent[step]))
                parent = parent[step]
            parent[last] = number
        return root[0]

    def item(self, pointer: str, value: Any) -> Any:
        """A finished element of a list, as the type of that list's elements."""
        steps = split_pointer(pointer[len(self._pointer) :])
        path = self.builder.find(steps)
        if len(path) > len(steps) and path[-1][0] is value:
            value = path[-1][1]
        found = self._item_types(steps, [kept for _, kept in path]) if self._compiled.adapter else []
        if not (types := [*filter(None, found)]):
            return copied(value)
        from jsonrail.guard.checking._pydantic import validate

        try:
            for other in types[:-1]:
                with suppress(InvalidOutput):
                    return validate(other.validate_json, value, pointer)
            return validate(types[-1].validate_json, value, pointer)
        except Exception as error:
            if isinstance(error, InvalidOutput) and all(found):
                raise
            # A validator above may mend the element, or its own may need the fields beside it.
            raise ConfigError(
                "This element cannot be validated on its own.", pointer=pointer, hint="Take it from the whole value."
            ) from error

    def _item_types(self, steps: list[str], values: list[Any]) -> list[Any]:
        """The element's type in each list that may stand there, or None where a list takes anything."""
        if not steps or not steps[-1].isdecimal():
            return []
        slot = self._shapes.root
        for depth, step in enumerate(steps[:-1]):
            value = values[depth] if depth < len(values) else None
            slots: list[Slot] = []
            if not isinstance(value, dict) and step.isdecimal():
                slots += (shape.item(int(step)) for shape in slot.arrays)
            if not isinstance(value, list):
                objects = slot.objects
                if len(objects) > 1 and value:
                    objects = tuple(shape for shape in objects if _tags_fit(shape, value))
                slots += (shape.member(step) for shape in objects)
            slot = slots[0] if len(slots) == 1 else self._shapes.union(tuple(slots))
        lists = ((shape.typed and shape.typed.item_types) or (None,) for shape in slot.arrays)
        return [types[min(int(steps[-1]), len(types) - 1)] for types in lists]


def _tags_fit(shape: Shape, members: dict[str, Any]) -> bool:
    """Whether the keys and enum values read so far leave this branch of a union in play."""
    for key, value in members.items():
        slot = shape.member(key)
        if not slot.shapes or (isinstance(value, str) and all(inner.fault(value) for inner in slot.strings)):
            return False
    return True


def copied(value: Any) -> Any:
    """A deep copy of plain data, at any depth."""
    root = [value]
    todo: list[Any] = [root]
    for container in todo:
        for key, inner in container.items() if type(container) is dict else enumerate(container):
            if type(inner) is dict or type(inner) is list:
                container[key] = inner.copy()
                todo.append(container[key])
    return root[0]
