"""Models behind HTTP.

`_remote` is the backend. `_dialects` holds each server's quirks as data, and `_chat`, `_anthropic` and `_ollama` are
the wire protocols. Only `_transport` imports httpx.
"""

from jsonrail.backends.remote._dialects import DIALECTS
from jsonrail.backends.remote._remote import Remote

__all__ = ["DIALECTS", "Remote"]
