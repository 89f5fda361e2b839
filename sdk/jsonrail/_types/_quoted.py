"""The marker for values that must stand in the source text."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count
from typing import Any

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
