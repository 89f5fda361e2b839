"""Rewrite a JSON Schema into a form that a server can take, and map values back."""

from jsonrail_schema._errors import JsonrailError, SchemaError

__all__ = ["JsonrailError", "SchemaError"]
