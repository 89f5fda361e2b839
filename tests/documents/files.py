"""Small files of each kind, made for the tests, and the real ones of the corpora."""

import io

from PIL import Image, ImageDraw
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from tests.support.needs import corpus_path

WIDTH, HEIGHT = 600, 800


def real(pattern):
    """The files of the corpus `documents` that match a pattern."""
    return sorted(corpus_path("documents").glob(pattern))


def pdf(*pages, **options):
    """A PDF. Each page is a function that draws on the canvas, or a list of (x, y from the top, text)."""
    file = io.BytesIO()
    canvas = Canvas(file, pagesize=(WIDTH, HEIGHT), **options)
    for page in pages:
        canvas.setFontSize(10)
        if callable(page):
            page(canvas)
        else:
            for x, y, text in page:
                canvas.drawString(x, HEIGHT - y, text)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def table(rows, columns=(50, 200, 300, 400, 500), top=100):
    """The pieces of a page that has a table."""
    return [
        (x, top + 14 * n, cell) for n, row in enumerate(rows) for x, cell in zip(columns, row, strict=False) if cell
    ]


def png():
    image = Image.new("RGB", (60, 80), "white")
    ImageDraw.Draw(image).text((5, 5), "Total 9", "black")
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def scan(canvas):
    canvas.drawImage(ImageReader(io.BytesIO(png())), 0, 0, WIDTH, HEIGHT)
