"""Models behind HTTP.

This package has the I/O: addresses, keys, connections and identifying a server. What is sent and how replies are read
is in `jsonrail.backends._protocols`. Only `_transport` imports httpx.
"""

from jsonrail.backends._protocols import DIALECTS, Dialect
from jsonrail.backends._remote._remote import Remote

__all__ = ["DIALECTS", "Dialect", "Remote"]
