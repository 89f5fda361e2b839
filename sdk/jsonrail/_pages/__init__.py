"""All of jsonrail's HTML and CSS. Callers choose what to show, and the files in `templates` say how it looks.

A page loads nothing, and only the review page has a script. All styles are scoped to one wrapping element, so the same
text works as a file and as one of many outputs in a notebook.

A `Result` can show itself, so this package lies below the types and imports none of them.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from jsonrail._pages._plot import Line, Plot, Spot
from jsonrail._pages._view import EvidenceView, Files, Findings
from jsonrail_schema._for_sdk import dumps

__all__ = ["EvidenceView", "Files", "Line", "Plot", "Spot", "evidence_page", "render"]

# HTML cannot hold most control characters, and UTF-8 cannot hold half a surrogate pair.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ud800-\udfff]")

_TEMPLATES = Environment(
    loader=PackageLoader(__name__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.filters.update(json=dumps, formatted=format)


def render(template: str, views: Iterable[EvidenceView], **values: Any) -> str:
    """Return a whole page. `views` are all those that the page shows, since its styles depend on their sizes."""
    paired_fields = max((len(view.fields) for view in views if view.is_paired), default=0)
    page = _TEMPLATES.get_template(template).render(paired_fields=paired_fields, **values)
    return _UNSHOWABLE.sub("\N{REPLACEMENT CHARACTER}", page)


def evidence_page(result: Findings) -> str:
    """Return the page of one result."""
    view = EvidenceView(result)
    return render("evidence.html", [view], view=view)
