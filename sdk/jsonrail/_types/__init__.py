"""The errors, outputs, options and results that the whole sdk shares."""

# The schema package raises these two as well, so it defines them.
from jsonrail_schema import JsonrailError, SchemaError

__all__ = ["JsonrailError", "SchemaError"]
