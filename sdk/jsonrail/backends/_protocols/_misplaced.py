"""Finds the answer of a constrained reply that has no text, because the server put it in the wrong field.

Two kinds of server do that. A gateway may emulate a schema with a forced tool, and pass the call on. And a server may
apply the grammar from the first token, while its parser still takes everything for reasoning. In both cases the JSON is
what the model wrote under our constraint, so it is repeated as text once the reply has stopped.
"""

from __future__ import annotations

import json

from jsonrail.backends._base import Delta, JsonObject, JsonSchema, Request


class MisplacedAnswer:
    """Watches the deltas of one reply, for as long as `watching` is true."""

    def __init__(self, request: Request) -> None:
        has_tools = bool(request.tools or request.extra_body.get("tools"))
        self.watching = isinstance(request.constraint, JsonSchema | JsonObject) and not has_tools
        self._reasoning: list[str] = []
        self._arguments: dict[int, list[str]] = {}

    def restore(self, delta: Delta) -> None:
        """Take note of a delta. If it ends a reply whose answer was misplaced, add the answer to its text."""
        if delta.text.strip() or delta.refusal:
            self.watching = False
            return
        self._reasoning.append(delta.reasoning)
        for piece in delta.tool_calls:
            self._arguments.setdefault(piece.index, []).append(piece.arguments)
        if delta.finish == "stop":
            self.watching = False
            delta.text += self._answer()

    def _answer(self) -> str:
        if len(self._arguments) > 1:
            return ""  # There is no telling which call is the answer.
        if self._arguments:
            [pieces] = self._arguments.values()
            return "".join(pieces)
        # Real reasoning may hold a draft, so only reasoning that is one JSON document and nothing else will do.
        reasoning = "".join(self._reasoning)
        try:
            document = json.loads(reasoning)
        except (ValueError, RecursionError):
            return ""
        return reasoning if isinstance(document, dict | list) else ""
