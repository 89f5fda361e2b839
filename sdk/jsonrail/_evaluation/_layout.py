"""What the page of an evaluation and the page of a review share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from jsonrail._types._evidence_page import evidence_styles, value_html
from jsonrail._types._html import document, escape, stylesheet


def page(title: str, subtitle: str, parts: Iterable[str], *, most_fields: int) -> str:
    """Return a whole page. `parts` are HTML, and `most_fields` is the number of fields in their largest view."""
    styles = evidence_styles(most_fields) + "\n" + stylesheet("jsonrail._evaluation", "_page.css")
    heading = f'<div class="jr-title">{escape(title)} <span>{escape(subtitle)}</span></div>'
    return document(title, styles, "\n".join([heading, *parts]))


def note(text: str) -> str:
    return f'<div class="jr-note">{escape(text)}</div>'


def folded_example(
    name: str, content: str, *, confidence: float, pointer: str | None, value: Any, mark: str, is_open: bool
) -> str:
    """Return a line about one of an example's values, which unfolds into `content`. That and `mark` are HTML."""
    summary = (
        f'<span class="jr-literal">{confidence:.2f}</span>'
        f'<span class="jr-pointer">{escape(pointer or "value")}</span>'
        f'<span class="jr-brief">{value_html(value)}</span>'
        f'{mark}<span class="jr-pointer">{escape(name)}</span>'
    )
    state = " open" if is_open else ""
    return f'<details class="jr-example"{state}><summary>{summary}</summary>{content}</details>'
