"""Lists the signs that a calibration weighs: for each value, for each null or absent key, and for each list.

The uncalibrated confidence sums up what the reply and the source say. Most of the other signs compare the answer with
the examples that the model was shown, which are labelled and so know things that the model does not.

The names and meanings of the signs are part of two stored formats. A new sign may be added, since an older calibration
has no weight for it, but an old one must keep its meaning.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from functools import lru_cache
from typing import Any

from jsonrail._evidence._confidence import log_odds
from jsonrail._evidence._locator import Opinion
from jsonrail._evidence._precedents import Precedents, ShownExample
from jsonrail._evidence._schemas import gaps_of, with_defaults
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._types._evidence import Evidence
from jsonrail._types._features import Claim, Features
from jsonrail_schema._for_sdk import child_pointer, holders, split_pointer, walk

_COMMAS = (",", ";", "\N{IDEOGRAPHIC COMMA}", "\N{FULLWIDTH COMMA}", "\N{ARABIC COMMA}")


def gather_features(
    data: Any,
    output: CompiledOutput,
    evidence: Mapping[str, Evidence],
    *,
    source: str,
    examples: Sequence[ShownExample],
    disputed: Container[str],
    opinions: Mapping[str, Opinion],
) -> dict[str, Features]:
    """Return the features of all that has evidence, and then of each list and absent key, by pointer."""
    keys = _declared_keys(output)
    precedents = Precedents(examples, source, keys, evidence.values())
    gaps = dict(gaps_of(with_defaults(data, output), [output.tree]))
    given = {pointer: found.confidence for pointer, found in evidence.items() if found.value is not None}
    total = sum(given.values())
    by_list: defaultdict[str, list[Evidence]] = defaultdict(list)
    for pointer in given:
        for holder in gaps.keys() & holders(pointer)[:-1]:
            by_list[holder].append(evidence[pointer])

    features = {}
    for pointer in {**evidence, **gaps}:
        field = "".join(child_pointer("", step if step in keys else "*") for step in split_pointer(pointer))
        found, length = evidence.get(pointer), gaps.get(pointer)
        claim: Claim
        if found and found.value is not None:
            claim, signs = "value", _of_value(found, source) | precedents.of_value(field, found)
        elif length is None:
            claim, signs = "null", _of_null(found) | precedents.of_null(field)
        else:
            claim, signs = "list", _of_list(length, by_list[pointer], source) | precedents.of_list(field, length)
        if opinion := opinions.get(pointer):
            signs["labels' support"] = log_odds(opinion.support) / 3
        is_flagged = pointer in disputed or bool(found and found.left_out)
        signs["flagged"] = is_flagged
        # The values of one answer err together, so each says something of the others.
        if others := len(given) - (pointer in given):
            signs["other values"] = (total - given.get(pointer, 0)) / others - 0.5
        features[pointer] = Features(
            claim=claim,
            field=field,
            confidence=found.confidence if found else None,
            is_flagged=is_flagged,
            signs={name: round(float(sign), 3) for name, sign in signs.items() if sign},
        )
    return features


@lru_cache(maxsize=64)
def _declared_keys(output: CompiledOutput) -> frozenset[str]:
    """Any other key of an object is data, which must not end up in a calibration's file."""
    return frozenset(key for node in walk(output.tree) for key in node.properties)


def _of_reply(found: Evidence) -> dict[str, float]:
    signs = {"confidence": log_odds(found.confidence)}
    if found.probability is not None:
        signs["probability"] = log_odds(found.probability) / 3
    if found.agreement is not None:
        signs["agreement"] = found.agreement
    return signs


def _of_value(found: Evidence, source: str) -> dict[str, float]:
    signs = _of_reply(found)
    if found.start is not None and found.end is not None:
        signs["in source"] = found.similarity == 1
        signs["starts line"] = source[found.start - 1 : found.start] in ("", "\n")
        signs["ends line"] = _ends_line(source, found.end)
    return signs


def _of_null(found: Evidence | None) -> dict[str, float]:
    if found is None:
        return {"absent": 1}
    # The confidence of 0 that jsonrail gives to a null of its own making says nothing of how likely that is.
    return {} if found.left_out else _of_reply(found)


def _of_list(length: int, values: Sequence[Evidence], source: str) -> dict[str, float]:
    """A list that stops short has few items for so long a source, or the source goes on after its last."""
    signs = {"empty": not length, "length": math.log1p(length), "source length": math.log1p(len(source) / 100)}
    if ends := [found.end for found in values if found.end is not None]:
        end = min(max(ends), len(source))
        signs["source after"] = math.log1p(len(source) - end) - math.log1p(end)
        signs["comma after"] = source.startswith(_COMMAS, end)
        signs["ends line"] = _ends_line(source, end)
    return signs


def _ends_line(source: str, end: int) -> bool:
    return source[end : end + 1] in ("", "\r", "\n")
