"""Check strings against `format`."""

from __future__ import annotations

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._reading._patterns import compile_pattern

_URI_FORMATS = {"iri": "uri", "iri-reference": "uri-reference"}


def matches_format(name: str, text: str) -> bool:
    """Whether a string has a format. An unknown format admits anything."""
    from jsonschema import Draft202012Validator

    try:
        if name == "regex":
            return bool(compile_pattern(text))
        if name in _URI_FORMATS:
            # An IRI is a URI once its other characters are escaped. The library's own parser of IRIs takes seconds.
            name = _URI_FORMATS[name]
            text = "".join(character if character < "\xa0" else "%20" for character in text)
        return bool(Draft202012Validator.FORMAT_CHECKER.conforms(text, name))
    except (SchemaError, ValueError, ArithmeticError, RecursionError):
        return False
