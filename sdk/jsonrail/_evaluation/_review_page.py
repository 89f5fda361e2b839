"""A page of the answers that have doubtful values, for a person to check against their sources."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from typing import Any

from jsonrail._evaluation._layout import folded_example, note, page
from jsonrail._types._evidence_page import evidence_view
from jsonrail._types._result import Result

# Each answer brings its whole source, and a browser is slow with many more.
_MOST_SHOWN = 500


def review_page(named_results: Iterable[tuple[str, Result[Any]]], threshold: float) -> str:
    """Return a self-contained page of the results that have a value below the threshold, the least sure first."""
    doubtful = ((name, result) for name, result in named_results if result.doubtful(threshold))
    # Taking one too many shows whether any are left out.
    least_sure = heapq.nsmallest(_MOST_SHOWN + 1, doubtful, key=lambda named: _lowest_confidence(named[1]))
    shown = least_sure[:_MOST_SHOWN]

    parts = [_answer(name, result, threshold, is_open=index == 0) for index, (name, result) in enumerate(shown)]
    if not shown:
        parts.append(note("There are none."))
    elif len(least_sure) > len(shown):
        parts.insert(0, note(f"Only the {_MOST_SHOWN} least sure answers are shown. --csv lists them all."))
    most_fields = max((len(result.evidence) for _, result in shown), default=0)
    subtitle = f"Answers with a confidence below {threshold}, the least sure first"
    return page("Doubtful values", subtitle, parts, most_fields=most_fields)


def _lowest_confidence(result: Result[Any]) -> float:
    return min(found.confidence for found in result.evidence.values())


def _answer(name: str, result: Result[Any], threshold: float, *, is_open: bool) -> str:
    pointers = result.doubtful(threshold)
    least_sure = result.evidence[pointers[0]]
    remarks = dict.fromkeys(pointers, _mark("doubtful"))
    return folded_example(
        name,
        evidence_view(result.source, result.evidence, remarks=remarks, name=name),
        confidence=least_sure.confidence,
        pointer=pointers[0],
        value=least_sure.value,
        mark=_mark(f"{len(pointers)} of {len(result.evidence)} doubtful"),
        is_open=is_open,
    )


def _mark(text: str) -> str:
    return f'<span class="jr-verdict jr-doubtful">{text}</span>'
