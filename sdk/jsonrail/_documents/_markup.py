"""Writes HTML and DOCX as the text that their pages show. It needs the extra `documents`.

Formatting is dropped, unless it changes what the text says. So hidden text is left out, struck text is ~~marked~~, and
a raised or lowered figure is set off from the text before it, as in 450^1.
"""

from __future__ import annotations

import html
import io
import re
import zipfile
from typing import Any

from bs4 import BeautifulSoup, Tag
from docx2python import docx2python
from docx2python.attribute_register import HtmlFormatter
from markdownify import MarkdownConverter

from jsonrail._types._errors import ConfigError

MAX_UNPACKED_BYTES = 200_000_000
#: A merged cell up to this long is repeated in each of its rows. A table may have this many such copies.
_SHORT_CELL = 200
_MAX_REPEATED_CELLS = 100_000

#: These stand around raised and lowered text until its neighbours are known. Unicode keeps them for such use.
_RAISED, _LOWERED, _END = "\ufdd0", "\ufdd1", "\ufdd2"
#: The marks before and after the text of a tag, and the CSS that has the same effect as the tag.
_MARKS = {"del": ("~~", "~~"), "sup": (_RAISED, _END), "sub": (_LOWERED, _END)}
_STYLES = {"del": "line-through", "sup": r"vertical-align\s*:\s*super", "sub": r"vertical-align\s*:\s*sub"}
_HIDDEN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
#: Markdown for these would put signs inside a sentence, and so inside a name that a model quotes.
_INLINE_TAGS = ["a", "b", "code", "del", "em", "i", "img", "kbd", "s", "samp", "strong", "sub", "sup", "video"]
_BLANK_LINES = re.compile(r"\n{3,}")
#: docx2python writes a link and the formats that we ask for as HTML, and marks the place of a picture.
_DOCX_MARKUP = re.compile(
    r'<hidden>.*?</hidden>|</?span>|<a href="[^"]*">|</a>|----(?:Image alt text---->[^<]*<|media/[^-]*----)', re.DOTALL
)


def html_text(page: bytes | str) -> str:
    soup = BeautifulSoup(page, "lxml")
    for tag in (*soup.select("[hidden], template, input[type=hidden i]"), *soup.find_all(style=_HIDDEN_STYLE)):
        # An invisible cell still takes up its column.
        if tag.name in ("td", "th") and "visibility" in str(tag.get("style")).lower():
            tag.clear()
        else:
            tag.extract()
    for control in soup.select("input, select"):
        control.replace_with(f" {_shown_in(control)} ")
    for name, (before, after) in _MARKS.items():
        styled = soup.find_all(["span", "font"], style=re.compile(_STYLES[name], re.IGNORECASE))
        for tag in (*soup.select("del, s, strike" if name == "del" else name), *styled):
            if tag.get_text(strip=True):
                tag.insert(0, before)
                tag.append(after)
    for text in soup.find_all(string=re.compile(r"\|")):
        if text.find_parent(["td", "th"]):
            text.replace_with(type(text)(text.replace("|", r"\|")))
    for table in soup.select("table:has([rowspan])"):
        _repeat_merged_cells(table, soup)
    converter = MarkdownConverter(
        strip=_INLINE_TAGS,
        heading_style="atx",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    return _BLANK_LINES.sub("\n\n", _with_figures_apart(converter.convert_soup(soup)).strip())


def _shown_in(control: Tag) -> str:
    """Return what a form's control has been filled with."""
    if control.name == "select":
        chosen = control.select("option[selected]") or control.select("select:not([multiple]) option", limit=1)
        return ", ".join(option.get_text(strip=True) for option in chosen)
    kind = str(control.get("type")).lower()
    if kind in ("checkbox", "radio"):
        return "[x]" if control.has_attr("checked") else "[ ]"
    return "" if kind == "password" else str(control.get("value", ""))


def _repeat_merged_cells(table: Tag, soup: BeautifulSoup) -> None:
    """Give each row its own copy of a cell that reaches down into it, so that the columns stay in line."""
    copies = 0
    for section in (table, *table.find_all(["thead", "tbody", "tfoot"], recursive=False)):
        rows = section.find_all("tr", recursive=False)
        #: By column: the number of the row below a merged cell, and that cell's width and text.
        merged: dict[int, tuple[int, int, str]] = {}
        for number, row in enumerate(rows):
            cells = row.find_all(["td", "th"], recursive=False)[::-1]
            above = sorted((entry for entry in merged.items() if entry[1][0] > number), reverse=True)
            merged, column = dict(above), 0
            copies += len(above)
            if copies > _MAX_REPEATED_CELLS:
                raise ValueError(f"a table's merged cells cover more than {_MAX_REPEATED_CELLS:,} others")
            while cells or above:
                if above and (above[-1][0] <= column or not cells):
                    _, (_, width, text) = above.pop()
                    cell = soup.new_tag("td", colspan=str(width), string=text)
                else:
                    cell = cells.pop()
                    if (height := _span(cell, "rowspan")) != 1:
                        text = " ".join(cell.get_text().split())
                        text = text if len(text) <= _SHORT_CELL else ""
                        merged[column] = (number + (height or len(rows)), _span(cell, "colspan") or 1, text)
                row.append(cell)
                column += _span(cell, "colspan") or 1


def _span(cell: Tag, attribute: str) -> int:
    value = str(cell.get(attribute)).strip()
    return int(value) if value.isdecimal() else 1


def _with_figures_apart(text: str) -> str:
    """Other raised or lowered text, as in 1st and CO2, stays part of its word."""
    text = re.sub(rf"{_RAISED}(?=[-+\u2212]?\d)", "^", text)
    text = re.sub(rf"(?<=\d){_LOWERED}(?=\d)", "_", text)
    text = re.sub(rf"(?<=\d){_END}(?=\d)", " ", text)
    return re.sub(f"[{_RAISED}{_LOWERED}{_END}]", "", text)


def docx_text(data: bytes, name: str) -> str:
    if not zipfile.is_zipfile(io.BytesIO(data)):
        raise ConfigError(f"{name} is locked, broken or not a DOCX file.", hint="Save a copy without a password.")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ConfigError(
                f"{name} unpacks to more than {MAX_UNPACKED_BYTES // 10**6} MB.", hint="Split it or shrink it."
            )
    # It gives headers, body, footers and notes as tables. Running text is a table with one cell.
    with docx2python(io.BytesIO(data), duplicate_merged_cells=False) as docx:
        formats = ("vanish", "strike", "dstrike", "vertAlign")
        docx.docx_reader.xml2html_format = dict.fromkeys(formats, HtmlFormatter(_tag_for))
        blocks = ["\n".join(map(_docx_row, table)) for table in docx.document_pars]
    return "\n\n".join(block for block in blocks if block.strip())


def _tag_for(word_format: str, value: str) -> str:
    if value in ("0", "false", "off", "baseline"):
        return "span"
    return {"vanish": "hidden", "vertAlign": "sup" if value == "superscript" else "sub"}.get(word_format, "del")


def _docx_row(cells: list[list[Any]]) -> str:
    if len(cells) > 1:
        return "\t".join(" ".join(" ".join(map(_docx_paragraph, cell)).split()) for cell in cells)
    paragraphs = [(paragraph.style, _docx_paragraph(paragraph)) for cell in cells for paragraph in cell]
    return "\n\n".join(f"# {text}" if style.startswith("Heading") else text for style, text in paragraphs if text)


def _docx_paragraph(paragraph: Any) -> str:
    text = _DOCX_MARKUP.sub("", "".join(paragraph.run_strings)).replace("<del></del>", "")
    for name, (before, after) in _MARKS.items():
        text = text.replace(f"<{name}>", before).replace(f"</{name}>", after)
    return html.unescape(_with_figures_apart(text)).strip()
