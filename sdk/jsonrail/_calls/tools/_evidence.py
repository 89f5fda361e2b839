"""The evidence for a step: that of each call's arguments, or of its typed answer."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from jsonrail._calls.tools._call import PendingCall
from jsonrail._sources import Source
from jsonrail._types._evidence import Evidence
from jsonrail.backends._base import TokenLogprob


def evidence_of_calls(
    parts: Sequence[PendingCall],
    written: Sequence[PendingCall],
    logprobs: Sequence[TokenLogprob],
    source: Source | None,
    other_samples: Sequence[Any],
) -> dict[str, Evidence]:
    """`parts` make up the value. `written` are the calls of the last reply, whose tokens are `logprobs`."""
    _share_out_tokens(logprobs, written)
    evidence = {}
    for number, part in enumerate(parts):
        occurrence = sum(earlier.tool is part.tool for earlier in parts[:number])
        others = [_counterpart(sample, part, occurrence) for sample in other_samples]
        for pointer, found in part.arguments.gather_evidence(source, others).items():
            evidence[part.pointer + pointer] = found
    return evidence


def _share_out_tokens(logprobs: Sequence[TokenLogprob], calls: Sequence[PendingCall]) -> None:
    """Give each call the tokens that spell its arguments. They are sought from the end, since reasoning comes first."""
    spellings = [_as_bytes(entry.token) for entry in logprobs]
    ends = list(accumulate(len(spelling) for spelling in spellings))
    whole = b"".join(spellings)
    limit = len(whole)
    for call in reversed(calls):
        text = _as_bytes(call.arguments.text)
        start = whole.rfind(text, 0, limit)
        if start < 0:
            continue
        limit = start
        for entry, spelling, end in zip(logprobs, spellings, ends, strict=True):
            # A token may reach beyond the arguments at either end, and only its part inside them counts.
            token_start = end - len(spelling)
            inside = whole[max(token_start, start) : min(end, start + len(text))]
            if inside:
                call.arguments.logprobs.append(TokenLogprob(inside, entry.logprob))


def _counterpart(sample: Any, part: PendingCall, occurrence: int) -> Any:
    """Return what another sample has in the place of this call, or `None` if it did not make the call."""
    if part.tool.is_answer:
        return sample["answer"]
    same_tool = [call["arguments"] for call in sample["calls"] if call["name"] == part.tool.name]
    if part.arguments.data in same_tool:
        return part.arguments.data
    return same_tool[occurrence] if occurrence < len(same_tool) else None


def _as_bytes(token: str | bytes) -> bytes:
    return token if isinstance(token, bytes) else token.encode("utf-8", "surrogatepass")
