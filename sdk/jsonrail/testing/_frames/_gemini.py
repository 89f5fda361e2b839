"""Gemini's own protocol. Each frame of a stream has the shape of a whole reply."""

from __future__ import annotations

import json
from collections.abc import Sequence

from jsonrail._types._result import Usage
from jsonrail.testing._dialects import error_body
from jsonrail.testing._frames._base import SIGNATURE, Frames, Json, dumps
from jsonrail.testing._script import PieceKind, scripted_tokens

_FINISH_REASONS = {"stop": "STOP", "length": "MAX_TOKENS", "refused": "SAFETY", "invalid": "MALFORMED_RESPONSE"}


class GeminiFrames(Frames):
    own_dialect = "vertex"

    def piece(self, kind: PieceKind, text: str, logprob: float | None = None) -> str:
        if kind in ("tool", "arguments", "refusal"):
            return ""  # These come whole, in the last frame.
        part = {"text": text, "thought": True} if kind == "reasoning" else {"text": text}
        return _event(self._response([part], [] if logprob is None else [(text, logprob)]))

    def error(self, message: str) -> str:
        return _event(error_body(self.dialect, message, self.reply.error_code, in_stream=True))

    def finish(self, usage: Usage) -> str:
        return _event(self._ended(self._response(self._calls()), usage))

    def whole(self, usage: Usage) -> Json:
        parts: list[Json] = [{"text": self.reply.reasoning, "thought": True}, {"text": self.text}]
        parts = [part for part in parts if part["text"]]
        return self._ended(self._response([*parts, *self._calls()], scripted_tokens(self.reply)), usage)

    def _response(self, parts: list[Json], tokens: Sequence[tuple[str, float]] = ()) -> Json:
        candidate: Json = {"content": {"role": "model", "parts": parts}}
        if tokens and self.request.get("generationConfig", {}).get("responseLogprobs"):
            chosen = [{"token": token, "logProbability": logprob} for token, logprob in tokens]
            candidate["logprobsResult"] = {"chosenCandidates": chosen}
        return {"candidates": [candidate], "modelVersion": self.model}

    def _calls(self) -> list[Json]:
        """As with the real model, the calls have no ids, and only the first is signed."""
        calls: list[Json] = [
            {"functionCall": {"name": name, "args": json.loads(arguments)}} for name, arguments in self.reply.tool_calls
        ]
        return [{**call, "thoughtSignature": SIGNATURE} for call in calls[:1]] + calls[1:]

    def _ended(self, response: Json, usage: Usage) -> Json:
        [candidate] = response["candidates"]
        candidate["finishReason"] = _FINISH_REASONS[self.reply.finish]
        if self.reply.refusal:
            candidate |= {"finishReason": "SAFETY", "finishMessage": self.reply.refusal}
        response["usageMetadata"] = {
            "promptTokenCount": usage.input_tokens,
            "cachedContentTokenCount": usage.cached_tokens,
            "candidatesTokenCount": usage.output_tokens - usage.reasoning_tokens,
            "thoughtsTokenCount": usage.reasoning_tokens,
        }
        return response


def _event(frame: Json) -> str:
    return f"data: {dumps(frame)}\r\n\r\n"
