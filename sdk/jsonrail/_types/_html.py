"""What jsonrail's HTML pages share: escaping, and the document around their content.

A page has no scripts and loads nothing. All its styles are scoped to one wrapping element, so the same text works as a
file and as one of many outputs in a notebook.
"""

from __future__ import annotations

import html
import re
from importlib import resources

# HTML cannot hold most control characters, and UTF-8 cannot hold half a surrogate pair.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


def escape(text: str) -> str:
    """Make any text safe to put in an element or in a quoted attribute."""
    return html.escape(_UNSHOWABLE.sub("\N{REPLACEMENT CHARACTER}", text))


def stylesheet(package: str, name: str) -> str:
    return resources.files(package).joinpath(name).read_text("utf-8")


def document(title: str, styles: str, content: str) -> str:
    """Return a whole page. `content` is HTML."""
    # The two "ignore" classes stop a notebook from typesetting "$5 or $10" as a formula.
    return f"""<!doctype html>
<html>
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>
{styles}
</style>
</head>
<body><div class="jr-page tex2jax_ignore mathjax_ignore">
{content}
</div></body>
</html>
"""
