"""A page of the answers that have doubtful values, for a person to check against their sources."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from jsonrail._types._result import Result

# Each answer brings its whole source, and a browser is slow with many more.
_MOST_SHOWN = 500
# After this many pictures of pages, the remaining answers are shown with their text.
_MOST_PICTURES = 200


def review_page(
    named_results: Iterable[tuple[str, Result[Any]]], threshold: float, failed: Sequence[tuple[str, str]]
) -> str:
    """Return a self-contained page of the results that have a value below the threshold, the least sure first.

    `failed` has the name and the error of each input that has no result.
    """
    from jsonrail._pages import EvidenceView, render

    doubtful = ((name, result) for name, result in named_results if result.doubtful(threshold))
    # Taking one too many shows whether any are left out.
    least_sure = heapq.nsmallest(_MOST_SHOWN + 1, doubtful, key=lambda named: _lowest_confidence(named[1]))
    answers = []
    pictures = 0
    for name, result in least_sure[:_MOST_SHOWN]:
        pointers = set(result.doubtful(threshold))
        view = EvidenceView(result if pictures < _MOST_PICTURES else replace(result, files=None), name, pointers)
        pictures += len(view.sheets)
        answers.append((name, pointers, view))
    views = [view for _, _, view in answers]
    is_cut = len(least_sure) > _MOST_SHOWN
    return render(
        "review.html",
        views,
        answers=answers,
        threshold=threshold,
        is_cut=is_cut,
        failed=failed[:_MOST_SHOWN],
        failures=len(failed),
    )


def _lowest_confidence(result: Result[Any]) -> float:
    return min(found.confidence for found in result.evidence.values())
