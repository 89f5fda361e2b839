"""The four kinds of output: JSON, text, tagged text and tools.

Each knows its own schema, how it is described and shown to a model, and how its values are stored. The layers above
keep what is theirs in one table each: `_calls._modes` has the modes of each kind, and `_guard._guard` its reader.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from jsonrail._outputs._json_data import json_data
from jsonrail._outputs._language import Language
from jsonrail._outputs._shapes import ShapeTable
from jsonrail._outputs._walker import may_hold_list
from jsonrail._types._errors import ConfigError, OutputError
from jsonrail._types._outputs import Choice, Grammar, Regex, Span, Tagged, TaggedText
from jsonrail._types._tools import Tools
from jsonrail_schema import Plan
from jsonrail_schema._for_sdk import Node, Validator, dumps, normalise, sketch

if TYPE_CHECKING:
    from jsonrail._outputs._branch_types import BranchTypes
    from jsonrail._outputs._python_types import CompiledType

#: Reads a text with a guard, and returns its value. The number counts the JSON documents of a reply from 0.
Read = Callable[[Any, str, int], Any]


class CompiledOutput:
    """What the calls and the guard need to know of an output. It is shared between calls, so it is never changed.

    Where a method takes a `plan`, that is None, or the plan in whose shape the reply is written: one for each tag of a
    tagged text.
    """

    #: The output as the caller gave it.
    output: Any
    #: Whether some value must stand in the source text.
    has_quoted = False
    #: Whether the output is or holds a function, which `Guard.finish` runs.
    calls_functions = False
    #: Whether judging a reply may run the caller's own code, such as a validator or that function.
    has_validators = False
    #: Whether Pydantic validates the value, and so gives a field that the reply leaves out its default.
    is_python_type = False
    has_decimals = False
    #: The tools that the model is offered.
    tools: Sequence[CompiledTool] = ()

    @cached_property
    def tree(self) -> Node:
        """The schema of the output's plain data."""
        return Node()

    @property
    def gives_plain_data(self) -> bool:
        """Whether the value is the JSON data itself, as for a JSON Schema."""
        return False

    def list_at(self, pointer: str) -> str | None:
        """The pointer of the list that a caller means, or None if there is none whose items could be streamed."""
        return None

    def describe(self, plan: Any) -> str:
        """Tell a model what its reply must look like. Tools need nothing here, since each mode offers them its way."""
        return ""

    def example_data(self, answer: Any, read: Read) -> Any:
        """Return an example's answer as plain data, or as text. Raises `OutputError` if it does not fit."""
        if not isinstance(answer, str):
            raise OutputError(f"It must be text, not {type(answer).__name__}.")
        read(self, answer, 0)
        return answer

    def write_example(self, data: Any, plan: Any) -> str:
        """Write the reply that a model should give for what `example_data` returned."""
        return str(data)

    def plain_value(self, value: Any) -> Any:
        """Return a validated value as plain JSON data."""
        return value

    def restore(self, data: Any, read: Read) -> tuple[str, Any]:
        """Return the text of a reply with this plain data, and its validated value."""
        return data, read(self, data, 0)


@dataclass(frozen=True, eq=False, repr=False)
class JsonOutput(CompiledOutput):
    """A JSON Schema, or a Python type."""

    output: Any
    schema: dict[str, Any]
    #: The checks that the guard makes while the reply arrives.
    shapes: ShapeTable
    has_quoted: bool
    python_type: CompiledType | None = None
    #: The schema is for a part of a Python type's value, so the union branches that a reply is written in matter.
    stands_in_for_type: bool = False
    calls_functions: bool = False
    has_validators: bool = False
    is_python_type: bool = False
    has_decimals: bool = False

    @cached_property
    def tree(self) -> Node:
        return normalise(self.schema)

    @cached_property
    def branch_types(self) -> BranchTypes:
        from jsonrail._outputs._branch_types import BranchTypes  # It imports Pydantic.

        assert self.python_type
        return BranchTypes(self.python_type.whole, self.python_type.json_schema)

    @property
    def gives_plain_data(self) -> bool:
        return self.python_type is None

    def list_at(self, pointer: str) -> str | None:
        return pointer if may_hold_list(self.tree, pointer) else None

    def compact_schema(self, plan: Plan | None) -> str:
        return json.dumps(
            plan.schema if plan else self.schema, ensure_ascii=False, separators=(",", ":"), default=float
        )

    def describe(self, plan: Plan | None) -> str:
        return _describe_json(self, plan)

    def example_data(self, answer: Any, read: Read) -> Any:
        # The schema judges it, and not the type, whose validators may need this call's context or have side effects.
        validator = Validator(self.tree)
        data = json_data(answer, skip_unset=False)
        if validator.first_error(data):
            # A default need not be valid, as in `count: int = None`.
            data = json_data(answer, skip_unset=True)
            if violation := validator.first_error(data):
                raise OutputError(violation.message, pointer=violation.pointer)
        return data

    def write_example(self, data: Any, plan: Plan | None) -> str:
        return dumps(plan.encode(data) if plan else data)

    def plain_value(self, value: Any) -> Any:
        return self.python_type.adapter.dump_python(value, mode="json", by_alias=True) if self.python_type else value

    def restore(self, data: Any, read: Read) -> tuple[str, Any]:
        return super().restore(dumps(data), read)


@lru_cache(maxsize=256)
def _describe_json(output: JsonOutput, plan: Plan | None) -> str:
    schema_text = output.compact_schema(plan)
    if drawn := sketch(json.loads(schema_text)):
        return f"Reply with only JSON of this form:\n{drawn}"
    return f"Reply with only a JSON value that follows this JSON Schema:\n{schema_text}"


class TextOutput(CompiledOutput):
    """A `Regex`, `Choice` or `Grammar`."""

    def __init__(self, output: Regex | Choice | Grammar) -> None:
        self.output: Regex | Choice | Grammar = output
        self.language = Language(output)

    @cached_property
    def tree(self) -> Node:
        return Node(types=frozenset({"string"}), enum=self.output.options if isinstance(self.output, Choice) else None)

    def describe(self, plan: None) -> str:
        match self.output:
            case Regex(pattern):
                return f"Reply with only text that matches this regular expression:\n{pattern}"
            case Choice(options):
                return "Reply with exactly one of these lines, and nothing else:\n" + "\n".join(options)
            case Grammar(text, syntax):
                return f"Reply with only text that this {syntax.upper()} grammar derives:\n{text}"


class TaggedOutput(CompiledOutput):
    """Free text, with JSON between the tags of a `Tagged`. `spans` has the JSON of each tag."""

    def __init__(self, output: Tagged, spans: Sequence[JsonOutput]) -> None:
        self.output: Tagged = output
        self.spans = spans
        self.has_quoted = any(span.has_quoted for span in spans)
        self.calls_functions = any(span.calls_functions for span in spans)
        self.has_validators = any(span.has_validators for span in spans)
        self._by_begin = {tag.begin: span for tag, span in zip(output.tags, spans, strict=True)}

    @cached_property
    def tree(self) -> Node:
        begin, value = Node(enum=tuple(self._by_begin)), Node(any_of=tuple(span.tree for span in self.spans))
        return Node(properties={"spans": Node(items=Node(properties={"begin": begin, "value": value}))})

    def describe(self, plan: Sequence[Plan] | None) -> str:
        verb = "must" if self.output.at_least_one and len(self.spans) == 1 else "may"
        return "\n".join(
            f"You {verb} write {tag.begin}JSON{tag.end} in your reply, where JSON follows this JSON Schema:\n"
            + span.compact_schema(plan[index] if plan else None)
            for index, (tag, span) in enumerate(zip(self.output.tags, self.spans, strict=True))
        )

    def example_data(self, answer: Any, read: Read) -> Any:
        # The tags take any JSON here, so that no validator runs.
        untyped = Tagged(*(replace(tag, schema={}) for tag in self.output.tags), triggers=self.output.triggers)
        text = answer.text if isinstance(answer, TaggedText) else answer
        return super().example_data(text, lambda _, text, number: read(untyped, text, number))

    def write_example(self, data: str, plan: Sequence[Plan] | None) -> str:
        if plan is None:
            return data
        plan_by_begin = dict(zip(self._by_begin, plan, strict=True))
        decoder = json.JSONDecoder(parse_float=Decimal)
        written, text = "", data
        while begins := [begin for begin in plan_by_begin if begin in text]:
            begin = min(begins, key=lambda begin: (text.index(begin), -len(begin)))
            before, _, text = text.partition(begin)
            text = text.lstrip()
            value, end = decoder.raw_decode(text)
            written += before + begin + dumps(plan_by_begin[begin].encode(value))
            text = text[end:].lstrip()
        return written + text

    def plain_value(self, value: TaggedText) -> Any:
        spans = [
            {"begin": span.begin, "value": self._by_begin[span.begin].plain_value(span.value)} for span in value.spans
        ]
        return {"text": value.text, "spans": spans}

    def restore(self, data: Any, read: Read) -> tuple[str, Any]:
        spans = [
            Span(span["begin"], read(self._by_begin[span["begin"]], dumps(span["value"]), number))
            for number, span in enumerate(data["spans"])
        ]
        return data["text"], TaggedText(data["text"], tuple(spans))


@dataclass(frozen=True, eq=False)
class CompiledTool:
    name: str
    #: The name that servers and the model see.
    sent_name: str
    description: str | None
    arguments: JsonOutput
    is_answer: bool = False
    cache_control: Mapping[str, Any] | None = None


class ToolsOutput(CompiledOutput):
    """The calls of some `Tools`, or an answer. A typed answer is the last of `tools`."""

    def __init__(self, output: Tools[Any], tools: Sequence[CompiledTool]) -> None:
        self.output: Tools[Any] = output
        self.tools = tools
        self.has_quoted = any(tool.arguments.has_quoted for tool in tools)
        self.calls_functions = any(tool.arguments.calls_functions for tool in tools)
        self.has_validators = any(tool.arguments.has_validators for tool in tools)

    def list_at(self, pointer: str) -> str | None:
        return "/calls" if pointer in ("", "/calls") else None

    def example_data(self, answer: Any, read: Read) -> Any:
        raise ConfigError("Tools takes no examples.", hint="Put earlier calls and their results in the messages.")
