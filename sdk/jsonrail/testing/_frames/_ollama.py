"""Ollama's own chat API, which streams one JSON document a line."""

from __future__ import annotations

import json
from collections.abc import Sequence

from jsonrail._types._result import Usage
from jsonrail.testing._frames._base import Frames, Json, dumps, logprob_entry
from jsonrail.testing._script import PieceKind, scripted_tokens


class OllamaFrames(Frames):
    content_type = "application/x-ndjson"
    streams_by_default = True

    def keep_alive(self) -> str:
        return "\n"

    def piece(self, kind: PieceKind, text: str, logprob: float | None = None) -> str:
        if kind in ("tool", "arguments"):
            return ""  # Tool calls come whole, in the last line.
        field = "thinking" if kind == "reasoning" else "content"
        tokens = [] if logprob is None else [(text, logprob)]
        return f"{dumps(self._document({field: text}, tokens))}\n"

    def error(self, message: str) -> str:
        return f"{dumps({'error': message})}\n"

    def finish(self, usage: Usage) -> str:
        return f"{dumps(self._document(self._tool_calls()) | self._ending(usage))}\n"

    def whole(self, usage: Usage) -> Json:
        message = {"content": self.text + self.reply.refusal, "thinking": self.reply.reasoning, **self._tool_calls()}
        return self._document(message, scripted_tokens(self.reply)) | self._ending(usage)

    def _document(self, message: Json, tokens: Sequence[tuple[str, float]] = ()) -> Json:
        document = {"model": self.model, "message": {"role": "assistant", "content": "", **message}, "done": False}
        if tokens and self.request.get("logprobs"):
            document["logprobs"] = [logprob_entry(*token) for token in tokens]
        return document

    def _tool_calls(self) -> Json:
        """The message's field for tool calls, or nothing if the reply has none."""
        calls = [
            {"id": self.call_ids[index], "function": {"index": index, "name": name, "arguments": json.loads(arguments)}}
            for index, (name, arguments) in enumerate(self.reply.tool_calls)
        ]
        return {"tool_calls": calls} if calls else {}

    def _ending(self, usage: Usage) -> Json:
        return {
            "done": True,
            "done_reason": "length" if self.reply.finish == "length" else "stop",
            "prompt_eval_count": usage.input_tokens,
            "eval_count": usage.output_tokens,
        }
