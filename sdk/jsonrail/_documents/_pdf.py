"""Reads a PDF with liteparse, which needs the extra `documents`."""

from __future__ import annotations

import io
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from liteparse import LiteParse, ParseError
from liteparse.types import AnnotationRect, ParsedPage, ScreenshotResult, TextItem, WordBox
from PIL import Image

from jsonrail._documents._contents import Contents, Page, data_url, scan_label
from jsonrail._documents._layout import Piece, Word, lay_out, upright
from jsonrail._types._errors import ConfigError
from jsonrail._types._evidence import Box

MAX_PAGES = 5_000
#: Pages are converted in small batches, since that holds the interpreter's lock and takes much memory.
_BATCH_PAGES = 8
#: The longer side of a page's picture, in pixels. Hosted models scale a larger one down.
_PICTURE_SIDE = 1_500
_POINTS_AN_INCH = 72
#: A scan may have this many characters of real text, such as a stamped page number.
_STAMP_LENGTH = 40
#: A drawing that is thinner than this, in points, is only a rule.
_RULE_WIDTH = 4


def read_pdf(data: bytes, name: str) -> Contents:
    # liteparse would hand any other kind of file to an office suite.
    if b"%PDF-" not in data[:1024]:
        raise ConfigError(f"{name} is not a PDF.", hint="Give the file the suffix of its real format.")
    try:
        return Contents.joined(_read_page(page, angle, data, name) for page, angle in _upright_pages(data, name))
    except ParseError as error:
        if "password" in str(error):
            raise ConfigError(f"{name} is locked with a password.", hint="Save a copy without it.") from error
        raise ConfigError(f"{name} is a broken PDF ({error}).", hint="Check that the file is whole.") from error


def _upright_pages(data: bytes, name: str) -> Iterator[tuple[ParsedPage, int]]:
    """Yield each page, turned so that its text is upright, and the clockwise angle at which that text is shown."""
    for batch in _parser().parse_batches(data, _BATCH_PAGES):
        if batch.total_pages > MAX_PAGES:
            raise ConfigError(
                f"{name} has {batch.total_pages:,} pages, and the limit is {MAX_PAGES:,}.", hint="Split the file."
            )
        pages = {page.page_num: page for page in batch.result.pages}
        angles = {number: angle for number, page in pages.items() if (angle := _main_angle(page))}
        if angles:
            # liteparse finds the words of upright text only.
            turned = _parser(target_pages=",".join(map(str, angles)), page_orientation_corrections=list(angles.items()))
            pages |= {page.page_num: page for page in turned.parse(data).pages}
        yield from ((page, angles.get(number, 0)) for number, page in pages.items())


def _parser(**options: Any) -> LiteParse:
    return LiteParse(
        ocr_enabled=False,
        quiet=True,
        max_pages=MAX_PAGES,
        emit_word_boxes=True,
        preserve_very_small_text=True,
        extract_form_fields=True,
        extract_content_bounds=True,
        include_complexity=True,
        **options,
    )


def _main_angle(page: ParsedPage) -> int:
    lengths = Counter({0: 0})
    for item in page.text_items:
        lengths[round(item.rotation / 90) % 4 * 90] += len(item.text)
    return lengths.most_common(1)[0][0]


def _read_page(parsed: ParsedPage, angle: int, data: bytes, name: str) -> Contents:
    text, words = lay_out(_pieces(parsed, angle))
    number = parsed.page_num
    dpi = _PICTURE_SIDE * _POINTS_AN_INCH / max(parsed.width, parsed.height, 1)
    is_scan = _is_scan(parsed, text, data, dpi)
    if is_scan:
        text = scan_label(name, number)
    page = Page(
        file=name,
        number=number,
        start=0,
        end=len(text),
        words=None if is_scan else words,
        picture=partial(_picture, data, number, dpi),
        is_scan=is_scan,
    )
    return Contents(text, [page])


def _pieces(page: ParsedPage, page_angle: int) -> dict[int, list[Piece]]:
    """Return the page's pieces of text by their angle."""

    def word(text: str, place: WordBox | TextItem | AnnotationRect) -> Word:
        sides = (page.width, page.height) * 2
        left, top, right, bottom = (min(max(edge / side, 0), 1) for edge, side in zip(_box(place), sides, strict=True))
        for _ in range(page_angle // 90):
            left, top, right, bottom = 1 - bottom, left, 1 - top, right
        return Word(text, (left, top, right, bottom))

    pieces = defaultdict(list)
    for item in page.text_items:
        places: list[WordBox | TextItem] = [*item.words] or [item]
        if words := [word(place.text.strip(), place) for place in places if place.text.strip()]:
            angle = round(item.rotation / 10) * 10 % 360
            pieces[angle].append(upright(words, _box(item), angle))
    # What has been typed into a form is among the text, but what has been ticked is not.
    for field in page.form_fields or ():
        if field.checked is not None and field.rect:
            pieces[0].append(upright([word("[x]" if field.checked else "[ ]", field.rect)], _box(field.rect), 0))
    return pieces


def _box(place: WordBox | TextItem | AnnotationRect) -> Box:
    return place.x, place.y, place.x + place.width, place.y + place.height


def _is_scan(page: ParsedPage, text: str, data: bytes, dpi: float) -> bool:
    """Say whether a page shows something that its text does not give. A blank page is no scan."""
    assert page.complexity
    if page.complexity.full_page_image:
        return len(text) <= _STAMP_LENGTH
    if text:
        # A font without a table of its characters gives text that nobody can read.
        return page.complexity.is_garbled and page.complexity.text_length < len(text) / 2
    if page.content_bounds is None or min(page.content_bounds[2:]) < _RULE_WIDTH:
        return False
    return not _draw(data, page.page_num, dpi / 4).is_solid_fill


def _picture(data: bytes, number: int, dpi: float) -> str:
    """liteparse's own PNG is five times as large, and a scan in it can be too large for a hosted model."""
    jpeg = io.BytesIO()
    Image.open(io.BytesIO(_draw(data, number, dpi).image_bytes)).convert("RGB").save(jpeg, "JPEG", quality=75)
    return data_url(jpeg.getvalue(), "image/jpeg")


def _draw(data: bytes, number: int, dpi: float) -> ScreenshotResult:
    parser = _parser(target_pages=str(number), extract_screenshots=True, render_form_fields=True, dpi=dpi)
    screenshot: ScreenshotResult = parser.parse(data).screenshots[0]
    return screenshot
