"""Writes a scripted reply in each wire protocol.

This is the server's side of each protocol. It shares no code with the client's side in `jsonrail.backends`, so that a
mistake in one shows up in tests against the other.
"""

from jsonrail.testing._frames._anthropic import AnthropicFrames
from jsonrail.testing._frames._base import Frames, dumps
from jsonrail.testing._frames._chat import ChatFrames
from jsonrail.testing._frames._ollama import OllamaFrames
from jsonrail.testing._frames._responses import ResponsesFrames

__all__ = ["ChatFrames", "Frames", "dumps", "frames_for_path"]

_BY_PATH_ENDING: dict[str, type[Frames]] = {
    "/chat/completions": ChatFrames,
    "/responses": ResponsesFrames,
    "/messages": AnthropicFrames,
    "/api/chat": OllamaFrames,
}


def frames_for_path(path: str) -> type[Frames] | None:
    """The protocol that is spoken at a path, if there is one."""
    for ending, frames in _BY_PATH_ENDING.items():
        if path.endswith(ending):
            return frames
    return None
