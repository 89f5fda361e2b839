"""The outputs that are text rather than one JSON document, and the marker for values that must be quoted."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Generic, Literal, TypeAlias

from typing_extensions import TypeVar

from jsonrail_schema import SchemaError

T = TypeVar("T", default=Any)

OUTPUTS_HINT = "Give a Pydantic model or another type, a JSON Schema dict, or a Regex, Choice, Grammar or Tagged."


class Gives(Generic[T]):
    """Tells type checkers what value an output gives."""


#: What a call takes as its output. A JSON Schema leaves `T` as `Any`. Unions and literals need a second overload, with
#: `TypeForm[T]`, which type checkers do not recognise inside a union.
Output: TypeAlias = type[T] | Gives[T] | Mapping[str, Any]


@dataclass(frozen=True)
class Regex(Gives[str]):
    """Text that matches `pattern` from its first character to its last."""

    pattern: str

    def __post_init__(self) -> None:
        if not isinstance(self.pattern, str):
            raise SchemaError("Regex takes a pattern as a string.", hint="For a compiled regex, pass its .pattern.")


@dataclass(frozen=True, init=False)
class Choice(Gives[str]):
    """Exactly one of the given strings."""

    options: tuple[str, ...]

    def __init__(self, *options: str) -> None:
        if not options or not all(isinstance(option, str) and option for option in options):
            raise SchemaError(
                "Choice needs one or more non-empty strings.", hint='Write Choice("yes", "no") or Choice(*names).'
            )
        object.__setattr__(self, "options", tuple(dict.fromkeys(options)))


@dataclass(frozen=True)
class Grammar(Gives[str]):
    """Text that a Lark grammar (from its rule `start`) or a GBNF grammar (from its rule `root`) derives."""

    text: str
    syntax: Literal["lark", "gbnf"] = "lark"

    def __post_init__(self) -> None:
        if self.syntax not in ("lark", "gbnf"):
            raise SchemaError(f"Unknown grammar syntax {self.syntax!r}.", hint='Use syntax="lark" or syntax="gbnf".')
        if not isinstance(self.text, str) or not self.text.strip():
            raise SchemaError("The grammar is empty.", hint="Pass the grammar's text as a string.")


@dataclass(frozen=True)
class Tag:
    """A span of a `Tagged` reply: `begin`, a JSON document for `schema` (a type or a JSON Schema), then `end`."""

    begin: str
    schema: Any
    end: str


@dataclass(frozen=True, init=False)
class Tagged(Gives["TaggedText"]):
    """Free text in which each trigger starts one of the tags.

    Takes `Tag`s, or one structural tag in vLLM's older or newer JSON form. The triggers default to the tags' `begin`.
    """

    tags: tuple[Tag, ...]
    triggers: tuple[str, ...]
    at_least_one: bool
    stop_after_first: bool

    def __init__(
        self,
        *tags: Tag | Mapping[str, Any] | str,
        triggers: Sequence[str] = (),
        at_least_one: bool = False,
        stop_after_first: bool = False,
    ) -> None:
        fields: dict[str, Any] = {
            "tags": tags,
            "triggers": (triggers,) if isinstance(triggers, str) else tuple(triggers),
            "at_least_one": at_least_one,
            "stop_after_first": stop_after_first,
        }
        if len(tags) == 1 and isinstance(tags[0], Mapping | str):
            fields |= _read_structural_tag(tags[0])
        fields["triggers"] = _checked_triggers(fields["tags"], fields["triggers"])
        for name, value in fields.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True)
class Span:
    """One validated span of a `Tagged` reply, with the `begin` of its tag."""

    begin: str
    value: Any


@dataclass(frozen=True)
class TaggedText:
    """The value of a `Tagged` output: the whole reply, and its spans in order."""

    text: str
    spans: tuple[Span, ...]


def _read_structural_tag(source: Mapping[str, Any] | str) -> dict[str, Any]:
    """Return the fields of a `Tagged` from either of vLLM's JSON forms of a structural tag."""
    try:
        document = json.loads(source) if isinstance(source, str) else source
        if "structures" in document:
            tags = tuple(Tag(tag["begin"], tag["schema"], tag["end"]) for tag in document["structures"])
            return {"tags": tags, "triggers": tuple(document.get("triggers", ()))}
        form = document.get("format", document)
        return {
            "tags": tuple(Tag(tag["begin"], tag["content"]["json_schema"], tag["end"]) for tag in form["tags"]),
            "triggers": tuple(form["triggers"]),
            "at_least_one": bool(form.get("at_least_one")),
            "stop_after_first": bool(form.get("stop_after_first")),
        }
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise SchemaError(
            f"The structural tag cannot be read ({type(error).__name__}: {error}).",
            hint='Give "structures" and "triggers", or a "triggered_tags" format whose tags hold a "json_schema".',
        ) from error


def _is_well_formed(tag: object) -> bool:
    return isinstance(tag, Tag) and isinstance(tag.begin, str) and isinstance(tag.end, str) and tag.begin != ""


def _extends_another(begin: str, begins: list[str]) -> bool:
    return any(other != begin and begin.startswith(other) for other in begins)


def _checked_triggers(tags: tuple[Any, ...], triggers: tuple[str, ...]) -> tuple[str, ...]:
    """Check the tags and their triggers, and return the triggers. If none are given, they come from the tags."""
    if not tags or not all(_is_well_formed(tag) for tag in tags):
        raise SchemaError(
            "Tagged needs one or more tags, each with a non-empty begin.",
            hint='Write Tagged(Tag("<call>", Arguments, "</call>")).',
        )
    begins = [tag.begin for tag in tags]
    if len(set(begins)) < len(begins):
        raise SchemaError("Two tags have the same begin.", hint="Give them one tag with a union of their schemas.")
    if not triggers:
        return tuple(begin for begin in begins if not _extends_another(begin, begins))
    for trigger in triggers:
        if not (isinstance(trigger, str) and trigger and any(begin.startswith(trigger) for begin in begins)):
            raise SchemaError(f"The trigger {trigger!r} starts no tag.", hint="A trigger is a prefix of a tag's begin.")
    for begin in begins:
        matching = [trigger for trigger in triggers if begin.startswith(trigger)]
        if len(matching) != 1:
            raise SchemaError(
                f"The tag {begin!r} must start with exactly one trigger.", hint="Leave out `triggers` to derive them."
            )
    return triggers


#: The key of a core schema's metadata that marks it as quoted. Its value tells one use of the marker from another.
QUOTED_KEY = "jsonrail_quoted"
_uses = count()


@dataclass(frozen=True)
class Quoted:
    """Marks a string, number, date or time that must stand in the source text.

    Write `Annotated[str, Quoted()]` in a Python type, or `"x-quoted": true` in a JSON Schema. On a list, it applies to
    each item.

    A quoted string comes back in the source's own spelling. A value that is not found is never returned. The model is
    asked again, and if it insists, the call fails. Only a nullable value or a list item of which the source has no
    trace is left out instead, and `Result.doubtful` then lists it.
    """

    # These are class methods, so that the marker also works without its brackets.
    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        schema = dict(handler(source))
        # The same type may be used elsewhere without the marker, so this copy must not stand in for it.
        schema.pop("ref", None)
        schema["metadata"] = {**schema.get("metadata", {}), QUOTED_KEY: next(_uses)}
        return schema

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        return {**handler(schema), "x-quoted": True}
