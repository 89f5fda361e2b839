"""Scripted models for testing code that uses jsonrail, with or without a socket."""

from jsonrail.testing._backend import ScriptedBackend
from jsonrail.testing._script import Reply
from jsonrail.testing._server import ScriptedServer, ServedRequest

__all__ = ["Reply", "ScriptedBackend", "ScriptedServer", "ServedRequest"]
