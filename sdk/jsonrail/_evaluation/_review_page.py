"""A page of the answers that have doubtful values, on which a person accepts or corrects them, and saves labels."""

from __future__ import annotations

import hashlib
import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from jsonrail._evaluation._fields import ScoredField
from jsonrail._evaluation._label import ABSENT, FORMAT, VERSION
from jsonrail._sources import month_numbers
from jsonrail._types._evidence import Evidence
from jsonrail._types._label import Label
from jsonrail_schema._for_sdk import TYPES, dumps

if TYPE_CHECKING:
    from jsonrail._pages import EvidenceView, Files

# Each answer brings its whole source, and a browser is slow with many more.
_MOST_SHOWN = 500
# After this many pictures of pages, the remaining answers are shown with their text.
_MOST_PICTURES = 200
# While half of those are left, an answer also gets this many pages that have no doubtful value.
_SPARE_PAGES = 3


@dataclass(frozen=True)
class Findings:
    """An input's source, and what is known of the values that the page shows beside it."""

    source: str | None
    files: Files | None
    threshold: float
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    conflicts: Mapping[str, Sequence[Evidence]] = field(default_factory=dict)
    uncovered: Mapping[str, Sequence[tuple[int, int]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Doubted:
    """An input that a person should look at."""

    name: str
    #: Its value, which is `ABSENT` if the model gave none, and what has been checked so far.
    label: Label
    pointers: Sequence[str]
    lowest_confidence: float
    #: It is called only if the page has room for the input.
    findings: Callable[[], Findings]


def review_page(
    doubted: Iterable[Doubted],
    root: ScoredField,
    *,
    job: str,
    labels: Iterable[Label],
    failed: Sequence[tuple[str, str]],
) -> str:
    """Return a self-contained page of these inputs, the least sure first.

    Args:
        doubted: The inputs.
        root: The output, which says what may be typed in each place.
        job: Pages that have the same job share the edits that a browser keeps.
        labels: The labels so far. The file that the page saves has them too.
        failed: The name and the error of each input that has no answer.
    """
    from jsonrail._pages import EvidenceView, render

    # Taking one too many shows whether any are left out.
    least_sure = heapq.nsmallest(_MOST_SHOWN + 1, doubted, key=lambda each: each.lowest_confidence)
    shapes = _shapes(root)
    shown: list[tuple[Doubted, EvidenceView]] = []
    pictures = 0
    for number, each in enumerate(least_sure[:_MOST_SHOWN]):
        findings = each.findings() if pictures < _MOST_PICTURES else replace(each.findings(), files=None)
        spare = _SPARE_PAGES if pictures < _MOST_PICTURES // 2 else 0
        view = EvidenceView(findings, str(number), pictured=set(each.pointers), spare_pages=spare)
        pictures += len(view.sheets)
        shown.append((each, view))
    data = {
        "format": FORMAT,
        "version": VERSION,
        "job": _hash(job),
        "shapes": shapes,
        "months": month_numbers() if any(shape["format"] == "date" for shape in shapes) else {},
        "labels": list(map(_label_data, labels)),
        "answers": [_answer_data(each, view, _hash(shapes)) for each, view in shown],
    }
    return render(
        "review.html",
        (),
        answers=shown,
        data=data,
        is_cut=len(least_sure) > _MOST_SHOWN,
        failed=failed[:_MOST_SHOWN],
        failures=len(failed),
    )


def _label_data(label: Label) -> dict[str, Any]:
    """The id and the value go as JSON text, since a script's own numbers would lose digits."""
    value = None if label.value is ABSENT else dumps(label.value)
    return {"id": dumps(label.id), "input": label.input, "value": value, "checked": sorted(label.checked)}


def _answer_data(doubted: Doubted, view: EvidenceView, output_hash: str) -> dict[str, Any]:
    label = _label_data(doubted.label)
    return label | {
        "hash": _hash([label, output_hash]),
        "doubts": list(doubted.pointers),
        "numbers": [(each.pointer, each.number) for each in view.fields],
        "uncovered": [(pointer, len(spans)) for pointer, spans in view.uncovered.items()],
    }


def _shapes(root: ScoredField) -> list[dict[str, Any]]:
    """Describe each field for the page's editor. Shapes name each other by index, so an output may be recursive."""
    fields, indexes = [root], {root.nodes: 0}

    def index_of(inner: ScoredField) -> int:
        if inner.nodes not in indexes:
            indexes[inner.nodes] = len(fields)
            fields.append(inner)
        return indexes[inner.nodes]

    def shape(each: ScoredField) -> dict[str, Any]:
        types = [name for name in sorted(TYPES) if each.admits(name)]
        choices = [True, False] if set(types) - {"null"} == {"boolean"} else each.choices
        return {
            "types": types,
            "description": next((node.description for node in each.nodes if node.description), None),
            "choices": choices and [dumps(choice) for choice in choices if choice is not None],
            "isNumber": each.wants_number,
            "format": each.moment_format,
            "isUnion": sum(bool(node.properties) for node in each.nodes) > 1,
            "required": sorted(each.required_keys),
            "keys": [(key, index_of(each.member(key))) for key in each.declared_keys],
            "other": index_of(each.member("\0")),
            "item": index_of(each.item(each.tuple_length)),
        }

    return [shape(each) for each in fields]


def _hash(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
