"""Models behind HTTP.

This package has the I/O: addresses, keys, connections and identifying a server. What is sent and how replies are read
is in `jsonrail.backends.protocols`. Only `_transport` imports httpx.
"""

from jsonrail.backends.protocols import DIALECTS, Dialect
from jsonrail.backends.remote._remote import Remote

__all__ = ["DIALECTS", "Dialect", "Remote"]
