"""Shows a result's evidence as HTML: the source with its passages marked, beside the fields.

The fields are listed with the least sure first, and numbered in that order. The number ties a field to its passage.
Both carry it as a class, so a CSS rule can light up one while the mouse is on the other, and each links to the other.

Passages may overlap, which HTML elements cannot. So the source is cut at every start and end, and each segment is
marked for all the fields that cover it. If field 1 is "New York" and field 2 is "York City", the segments are:

    "New " (1)   "York" (1 and 2)   " City" (2)
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from jsonrail._types._evidence import Evidence
from jsonrail._types._html import document, escape, stylesheet
from jsonrail_schema._for_sdk import dumps

_DOUBTFUL_BELOW = 0.5
_SURE_FROM = 0.8
# To light up in pairs, each field needs a CSS rule that searches the whole view. That makes a large view slow, so there
# the fields and passages only link to each other.
_MAX_LIT_FIELDS = 80


@dataclass(frozen=True)
class _FieldRow:
    number: int
    pointer: str
    evidence: Evidence

    @property
    def level(self) -> str:
        """The CSS class that gives the field its colour."""
        if self.evidence.confidence < _DOUBTFUL_BELOW:
            return "jr-doubtful"
        return "jr-sure" if self.evidence.confidence >= _SURE_FROM else "jr-middling"


def evidence_page(source: str | None, evidence: Mapping[str, Evidence]) -> str:
    """Return one self-contained page for a result's source and evidence."""
    doubtful = sum(1 for found in evidence.values() if found.confidence < _DOUBTFUL_BELOW)
    heading = f'<div class="jr-title">Evidence <span>{doubtful} of {len(evidence)} doubtful</span></div>'
    return document("Evidence", evidence_styles(len(evidence)), heading + evidence_view(source, evidence))


def evidence_styles(field_count: int) -> str:
    """Return the CSS for views that have up to so many fields."""
    rules = [stylesheet("jsonrail._types", "_evidence_page.css")]
    for number in range(1, min(field_count, _MAX_LIT_FIELDS) + 1):
        rules.append(f".jr-view.jr-paired:has(.jr-f{number}:is(:hover, :target)) .jr-f{number} {{ --jr-lit: 1; }}")
    return "\n".join(rules)


def evidence_view(
    source: str | None, evidence: Mapping[str, Evidence], *, remarks: Mapping[str, str] | None = None, name: str = ""
) -> str:
    """Return the source and the fields side by side, as a part of a page.

    Args:
        source: The text that the evidence points into, if there is one.
        evidence: The evidence for each value, by its pointer.
        remarks: HTML to add to some of the fields, by their pointers.
        name: What tells this view from an equal one on the same page.
    """
    ranked = sorted(evidence.items(), key=lambda entry: entry[1].confidence)
    fields = [_FieldRow(number, pointer, found) for number, (pointer, found) in enumerate(ranked, 1)]
    # Several views can share a notebook's page, so the ids that links point to start with a hash of the view.
    view_id = "jr-" + hashlib.sha256(repr((name, source, ranked)).encode()).hexdigest()[:12]

    rows = []
    for field in fields:
        remark = (remarks or {}).get(field.pointer, "")
        rows.append(_row(field, view_id, remark, has_source=bool(source)))
    panes = [_pane("Fields, the least sure first", "jr-fields", "\n".join(rows))]
    if source:
        panes.insert(0, _pane("Source", "jr-source", "".join(_marked_source(source, fields, view_id))))
    classes = "jr-view jr-paired" if len(fields) <= _MAX_LIT_FIELDS else "jr-view"
    return f'<div class="{classes}">{"".join(panes)}</div>'


def value_html(value: Any) -> str:
    """Show a string as its text, and any other value as JSON."""
    if isinstance(value, str) and value.strip():
        return f"<bdi>{escape(value)}</bdi>"
    return f'<span class="jr-literal">{escape(dumps(value))}</span>'


def _pane(label: str, css_class: str, content: str) -> str:
    return f'<div class="jr-pane"><div class="jr-label">{label}</div><div class="{css_class}">{content}</div></div>'


def _row(field: _FieldRow, view_id: str, remark: str, *, has_source: bool) -> str:
    found = field.evidence
    tag, link = "div", ""
    if has_source and found.start is not None:
        tag, link = "a", f' href="#{view_id}-passage-{field.number}"'
    signs = "".join(f"<span>{sign}</span>" for sign in _signs(found, has_source=has_source))
    return (
        f'<{tag} class="jr-field jr-f{field.number} {field.level}" id="{view_id}-field-{field.number}"{link}>'
        f'<span class="jr-number">{field.number}</span>'
        f'<span class="jr-pointer">{escape(field.pointer or "value")}</span>'
        f'<span class="jr-confidence" title="Confidence">{found.confidence:.2f}'
        f'<span class="jr-bar"><span style="width: {found.confidence:.0%}"></span></span></span>'
        f'<span class="jr-value">{value_html(found.value)}</span>'
        f'<span class="jr-signs">{remark}{signs}</span>'
        f"</{tag}>"
    )


def _signs(found: Evidence, *, has_source: bool) -> Iterator[str]:
    """Yield the reasons behind a confidence, in a few words each."""
    can_be_quoted = found.value is not None and not isinstance(found.value, bool)
    if has_source and can_be_quoted and found.start is None:
        yield "not in the source"
    if found.similarity is not None and found.similarity < 1:
        yield "near match"
    if found.probability is not None:
        yield f"probability {found.probability:.2f}"
    if found.agreement is not None:
        yield f"{found.agreement:.0%} of samples"


def _marked_source(source: str, fields: Sequence[_FieldRow], view_id: str) -> Iterator[str]:
    """Yield the source in segments. Each passage has an anchor before it, and its field's number after it."""
    starting: defaultdict[int, list[_FieldRow]] = defaultdict(list)
    ending: defaultdict[int, list[_FieldRow]] = defaultdict(list)
    for field in fields:
        start, end = field.evidence.start, field.evidence.end
        if start is not None and end is not None and start < end:
            starting[start].append(field)
            ending[end].append(field)

    covering: dict[int, _FieldRow] = {}
    for start, end in pairwise(sorted({0, len(source), *starting, *ending})):
        for field in starting[start]:
            covering[field.number] = field
            yield f'<span class="jr-anchor jr-f{field.number}" id="{view_id}-passage-{field.number}"></span>'
        yield _segment(source[start:end], [covering[number] for number in sorted(covering)])
        for field in ending[end]:
            del covering[field.number]
            # CSS draws the number, so that copying the source gives only the source.
            yield (
                f'<a class="jr-tag jr-f{field.number} {field.level}" href="#{view_id}-field-{field.number}" '
                f'data-number="{field.number}" aria-label="{escape(field.pointer or "value")}"></a>'
            )


def _segment(text: str, fields: Sequence[_FieldRow]) -> str:
    """Mark a segment in the colour of the first of its fields, which is the least sure."""
    if not fields:
        return escape(text)
    classes = [fields[0].level, *(f"jr-f{field.number}" for field in fields)]
    if len(fields) > 1:
        classes.append("jr-overlap")
    pointers = ", ".join(field.pointer or "value" for field in fields)
    return f'<mark class="{" ".join(classes)}" title="{escape(pointers)}">{escape(text)}</mark>'
