"""Rewrite a JSON Schema into a form that a server can take, and map values back."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jsonrail_schema._errors import JsonrailError, SchemaError

if TYPE_CHECKING:
    from jsonrail_schema._flattening._flat import Change
    from jsonrail_schema._grammars import Cost, estimate_cost, to_gbnf, to_regex
    from jsonrail_schema._rewrite._plan import Plan, simplify

__all__ = ["Change", "Cost", "JsonrailError", "Plan", "SchemaError", "estimate_cost", "simplify", "to_gbnf", "to_regex"]

# Loaded on first use, so that importing the errors costs nothing.
_HOMES = {
    "Change": "_flattening._flat",
    **dict.fromkeys(("Plan", "simplify"), "_rewrite._plan"),
    **dict.fromkeys(("Cost", "estimate_cost", "to_gbnf", "to_regex"), "_grammars"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
