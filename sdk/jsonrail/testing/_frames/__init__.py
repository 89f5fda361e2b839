"""Writes a scripted reply in each wire protocol.

This is the server's side of each protocol. It shares no code with the client's side in `jsonrail.backends`, so that a
mistake in one shows up in tests against the other.
"""

import re
from urllib.parse import unquote

from jsonrail.testing._frames._anthropic import AnthropicFrames
from jsonrail.testing._frames._base import Frames, Json, dumps
from jsonrail.testing._frames._bedrock import BedrockFrames
from jsonrail.testing._frames._chat import ChatFrames
from jsonrail.testing._frames._gemini import GeminiFrames
from jsonrail.testing._frames._ollama import OllamaFrames
from jsonrail.testing._frames._responses import ResponsesFrames

__all__ = ["ChatFrames", "Frames", "dumps", "frames_for_path"]

_BY_PATH_ENDING: dict[str, type[Frames]] = {
    "/chat/completions": ChatFrames,
    "/responses": ResponsesFrames,
    "/messages": AnthropicFrames,
    "/api/chat": OllamaFrames,
    "/(?P<model>[^/]+):(generateContent|(?P<stream>streamGenerateContent))": GeminiFrames,
    "/(?P<model>[^/]+):(rawPredict|(?P<stream>streamRawPredict))": AnthropicFrames,
    "/model/(?P<model>[^/]+)/converse(?P<stream>-stream)?": BedrockFrames,
}


def frames_for_path(path: str) -> tuple[type[Frames] | None, Json]:
    """The protocol that is spoken at a path, if there is one, and the fields of the request that the path holds."""
    for ending, frames in _BY_PATH_ENDING.items():
        if found := re.search(f"{ending}$", path):
            return frames, {name: unquote(value) for name, value in found.groupdict().items() if value}
    return None, {}
