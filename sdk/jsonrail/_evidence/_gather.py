"""Joins the signs about each value of a reply into its `Evidence`."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from jsonrail._evidence._agreement import agreements
from jsonrail._evidence._alignment import Token, logprobs_by_pointer
from jsonrail._evidence._confidence import Rival, Signs, confidence
from jsonrail._evidence._factories import as_defaults, unwritten_members, with_members
from jsonrail._evidence._fields import list_fields
from jsonrail._evidence._places import find_rivals, place_fields
from jsonrail._evidence._schemas import comparable, with_defaults
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._sources import Source, Span
from jsonrail._types._evidence import Evidence


def gather_evidence(
    value: Any,
    compiled: CompiledOutput,
    *,
    validated: Any = None,
    source: Source | None = None,
    pictures: Sequence[Span] = (),
    text: str = "",
    reasoning: str = "",
    positions: Mapping[str, tuple[int, int]] | None = None,
    logprobs: Sequence[Token] = (),
    other_samples: Sequence[Any] = (),
) -> dict[str, Evidence]:
    """Return the evidence for every scalar and null of a value, by JSON Pointer, in the order of the value.

    Args:
        value: The value as plain JSON, in the caller's shape.
        compiled: The output that the value belongs to.
        validated: The value as the caller gets it, which has what a `default_factory` made.
        source: The text that the value was taken from.
        pictures: The passages of `source` that stand for pictures. A value that has no place may be from one of them.
        text: The reply, as the model wrote it.
        reasoning: The reply's reasoning, whose tokens some servers put among the logprobs.
        positions: The start and end in `text` of each scalar that the model wrote, with its quotes.
        logprobs: The reply's tokens.
        other_samples: The plain values of the other samples.
    """
    unwritten = unwritten_members(value, validated, compiled)
    value, *other_samples = (
        with_members(with_defaults(sample, compiled), unwritten) for sample in (value, *other_samples)
    )
    fields = as_defaults(list_fields(value, compiled), unwritten)
    places = place_fields(fields, source) if source else {}
    places = {pointer: place for pointer, place in places.items() if not _lies_in(place.span, pictures)}
    rivals = find_rivals(fields, places)
    token_logprobs = logprobs_by_pointer(logprobs, text, reasoning, positions or {})
    probabilities = {pointer: math.exp(sum(each)) for pointer, each in token_logprobs.items()}
    shares = agreement_by_pointer(value, other_samples, compiled)

    evidence = {}
    for field in fields:
        pointer = field.pointer
        place = places.get(pointer)
        signs = Signs(
            field=field,
            has_source=source is not None and (place is not None or not pictures),
            place=place,
            logprobs=token_logprobs.get(pointer),
            probability=probabilities.get(pointer),
            agreement=shares.get(pointer),
            rivals=[Rival(places[rival].span, probabilities.get(rival)) for rival in rivals.get(pointer, ())],
        )
        evidence[pointer] = Evidence(
            value=field.value,
            start=place.span.start if place else None,
            end=place.span.end if place else None,
            similarity=place.similarity if place else None,
            probability=signs.probability,
            agreement=signs.agreement,
            confidence=confidence(signs),
        )
    return evidence


def _lies_in(span: Span, passages: Sequence[Span]) -> bool:
    """The passages are in order, and a long scan has thousands."""
    before = bisect_right(passages, span.start, key=lambda passage: passage.start)
    return before > 0 and span.start < passages[before - 1].end


def agreement_by_pointer(value: Any, others: Sequence[Any], compiled: CompiledOutput) -> dict[str, float]:
    """Return, for each scalar of a plain value, the share of all the answers that have it, however they spell it."""
    if not others:
        return {}
    value, *others = (comparable(with_defaults(each, compiled), compiled) for each in (value, *others))
    return agreements(value, others)
