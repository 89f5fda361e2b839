"""Files become text, with rows as rows and columns in order. What cannot be read is an error that names the file."""

import io
import json
import re
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from email.message import EmailMessage

import docx
import pytest

from jsonrail import Client, ConfigError, Document, evaluate
from jsonrail._documents import _document
from jsonrail.testing import ScriptedBackend
from tests.documents.files import HEIGHT, pdf, png, real, scan, table

STATEMENT = [
    ("Date", "Payee", "Debit", "Credit", "Balance"),
    ("1 May", "Holm Timber", "40.00", "", "60.00"),
    ("2 May", "Ada Okafor", "", "15.00", "75.00"),
]


def text_of(data, name="a.pdf"):
    return Document(data, name=name).text


def test_a_table_keeps_its_rows_and_its_empty_cells():
    assert text_of(pdf(table(STATEMENT))).split("\n") == ["\t".join(row) for row in STATEMENT]


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_a_turned_page_reads_like_an_upright_one(angle):
    def turned(canvas):
        canvas.translate(300, 400)
        canvas.rotate(angle)
        for x, y, text in table(STATEMENT):
            canvas.drawString(x - 300, -y, text)

    assert text_of(pdf(turned)) == text_of(pdf(table(STATEMENT)))


@pytest.mark.parametrize("lefts", [(40, 320), (20, 215, 410)], ids=["two", "three"])
@pytest.mark.parametrize("drop", [0, 5], ids=["level", "staggered"])
def test_columns_of_prose_are_read_one_after_the_other(lefts, drop):
    title = "A title that is long enough to run across all the columns, from the left edge to the right one, and on"
    columns = [[f"this is line {n} of the column at {left} points" for n in range(6)] for left in lefts]
    page = [(20, 60, title)]
    for number, (left, lines) in enumerate(zip(lefts, columns, strict=True)):
        page += [(left, 100 + 12 * n + drop * number, line) for n, line in enumerate(lines)]
    assert list(filter(None, text_of(pdf(page)).split("\n"))) == [title, *(line for lines in columns for line in lines)]


def test_a_table_with_two_wide_columns_is_not_taken_for_prose():
    rows = [(f"Holm Timber and Joinery Company {n}", f"{n} Long Harbour Road, Bergen, Norway") for n in range(6)]
    assert text_of(pdf(table(rows, (40, 320)))).split("\n") == ["\t".join(row) for row in rows]


def test_a_form_gives_what_was_typed_and_what_was_ticked():
    def form(canvas):
        canvas.drawString(50, 700, "Name:")
        canvas.acroForm.textfield(name="name", value="Ada Okafor", x=100, y=695, height=18)
        for y, label in [(650, "Rent"), (620, "Buy")]:
            canvas.acroForm.checkbox(name=label, checked=label == "Buy", x=50, y=y - 2, size=12)
            canvas.drawString(65, y, label)

    assert text_of(pdf(form)).split() == ["Name:", "Ada", "Okafor", "[", "]", "Rent", "[x]", "Buy"]


def test_a_scan_is_marked_even_with_a_stamp_and_a_blank_page_is_not():
    def stamped(canvas):
        scan(canvas)
        canvas.drawString(500, 20, "ABC-0002")

    def ruled(canvas):
        canvas.line(50, HEIGHT - 50, 550, HEIGHT - 50)

    text = text_of(pdf([(50, 50, "Cover")], scan, [], stamped, ruled))
    assert re.findall(r"Page (\d) of a.pdf is an image", text) == ["2", "4"]


def test_pdfs_can_be_read_in_many_threads_at_once():
    files = [pdf(*[[(50, 50, f"File {n}")]] * 20) for n in range(16)]
    with ThreadPoolExecutor(8) as pool:
        assert [set(text.split("\n\n")) for text in pool.map(text_of, files)] == [{f"File {n}"} for n in range(16)]


def test_a_docx_gives_its_header_headings_and_rows():
    made = docx.Document()
    made.sections[0].header.paragraphs[0].text = "Invoice A-17"
    made.add_heading("Payments")
    made.add_paragraph("Holm ").add_run("& Sons").bold = True
    grid = made.add_table(len(STATEMENT), 5)
    for row, texts in zip(grid.rows, STATEMENT, strict=True):
        for cell, text in zip(row.cells, texts, strict=True):
            cell.text = text
    file = io.BytesIO()
    made.save(file)
    lines = list(filter(None, text_of(file.getvalue(), "a.docx").split("\n")))
    assert lines == ["Invoice A-17", "# Payments", "Holm & Sons", *map("\t".join, STATEMENT)]


def test_html_gives_what_the_page_shows_in_its_stated_encoding():
    html = """<meta charset="windows-1252"><style>p { color: red }</style><script>track()</script>
        <p>Seller: <b>Holm</b> &amp; <a href="/x">Søn_1</a><table><tr><th>Item<th>Price<tr><td>Saw<td>9</table>"""
    lines = text_of(html.encode("cp1252"), "a.html").split("\n")
    assert lines == ["Seller: Holm & Søn_1", "", "| Item | Price |", "| --- | --- |", "| Saw | 9 |"]


SHOWN = {
    "raised": ("450<sup>1</sup>, <sup>2</sup>30, 1<sup>st</sup>", "450^1, ^2 30, 1st"),
    "raised by style": ('450<span style="vertical-align: super">1</span>', "450^1"),
    "lowered": ("CO<sub>2</sub>, 101<sub>2</sub>", "CO2, 101_2"),
    "struck": ("<del>20</del> <s>18</s> 15", "~~20~~ ~~18~~ 15"),
    "hidden": ('a<p hidden>b</p><p style="DISPLAY: none">c</p><input type="hidden" value="d">', "a"),
    "typed": ('Name <input value="Ada"><input type="password" value="word">', "Name Ada"),
    "ticked": ("<input type=checkbox checked>Yes <input type=radio>No", "[x] Yes [ ] No"),
    "chosen": ("<select><option>Red<option selected>Blue</select><select><option>S<option>M</select>", "Blue S"),
    "invisible cell": ('<table><tr><td style="visibility:hidden">a<td>b</table>', "| | b | | --- | --- |"),
    "bar": ("<table><tr><td>a|b<!-- | --><td>c</table>", r"| a\|b | c | | --- | --- |"),
    "merged": (
        "<table><tr><td rowspan=3>N<td>1<td rowspan=2>x<tr><td>2<tr><td>3<td>y<tr><td>S<td>4<td>z</table>",
        "| N | 1 | x | | --- | --- | --- | | N | 2 | x | | N | 3 | y | | S | 4 | z |",
    ),
}


@pytest.mark.parametrize(("html", "text"), SHOWN.values(), ids=SHOWN)
def test_html_keeps_the_formatting_that_changes_what_it_says(html, text):
    assert text_of(html.encode(), "a.html").split() == text.split()


def test_a_docx_keeps_the_formatting_that_changes_what_it_says():
    made = docx.Document()
    paragraph = made.add_paragraph("<sup> &lt; 450")
    paragraph.add_run("1").font.superscript = True
    paragraph.add_run(" secret").font.hidden = True
    paragraph.add_run(" is ").font.hidden = False
    paragraph.add_run("20").font.strike = True
    file = io.BytesIO()
    made.save(file)
    assert text_of(file.getvalue(), "a.docx") == "<sup> &lt; 450^1 is ~~20~~"


def mail(subject="März"):
    message = EmailMessage()
    message["From"], message["Subject"] = "ada@example.com", subject
    message.set_content("Der Betrag ist 1.250,00 €.", cte="base64")
    return message


def test_mail_is_decoded_once_with_its_attachments():
    message = mail()
    message.add_alternative("<p>Der Betrag ist <b>1.250,00</b> €.<img src='cid:logo'></p>", subtype="html")
    message.get_payload()[1].add_related(png(), "image", "png", cid="<logo>", disposition="inline")
    message.add_attachment(pdf([(50, 50, "Invoice A-17")]), "application", "pdf", filename="invoice.pdf")
    message.add_attachment(mail("Forwarded"))
    assert text_of(message.as_bytes(), "a.eml").split("\n\n") == [
        "From: ada@example.com\nSubject: März",
        "Der Betrag ist 1.250,00 €.",
        "Attachment: invoice.pdf",
        "Invoice A-17",
        "From: ada@example.com\nSubject: Forwarded",
        "Der Betrag ist 1.250,00 €.",
    ]


@pytest.mark.parametrize(
    ("kind", "name"), [("pkcs7-signature", None), ("pgp-signature", "a.asc"), ("octet-stream", "smime.p7s")]
)
def test_a_signature_is_no_content(kind, name):
    message = mail()
    message.add_attachment(b"signed", "application", kind, filename=name)
    assert text_of(message.as_bytes(), "a.eml") == text_of(mail().as_bytes(), "a.eml")


def test_text_keeps_its_line_ends_and_needs_no_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "markdownify", None)
    monkeypatch.delitem(sys.modules, "jsonrail._documents._markup", raising=False)
    (tmp_path / "a.MD").write_bytes("\ufeffone\r\ntwo".encode())
    assert Document(tmp_path / "a.MD").text == "one\r\ntwo"
    assert Document.from_pages(["one", "two"]).text == "one\n\ntwo"
    with pytest.raises(ConfigError, match=r"pip install.*\[documents\]"):
        text_of(b"<p>one</p>", "a.html")


def with_attachment(name):
    message = mail()
    message.add_attachment(b"PK", "application", "octet-stream", filename=name)
    return message.as_bytes()


def zipped(name, megabytes):
    file = io.BytesIO()
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(name, "w") as member,
    ):
        for _ in range(megabytes):
            member.write(bytes(10**6))
    return file.getvalue()


UNREADABLE = {
    "locked": ("a.pdf", lambda: pdf([(50, 50, "Secret")], encrypt="word"), "a.pdf is locked"),
    "cut short": ("a.pdf", lambda: pdf([(50, 50, "Text")])[:300], "a.pdf is a broken PDF"),
    "misnamed": ("a.pdf", png, "a.pdf is not a PDF"),
    "empty": ("a.pdf", bytes, "a.pdf is empty"),
    "blank": ("a.pdf", lambda: pdf([]), "no text in a.pdf"),
    "too many pages": ("a.pdf", lambda: pdf(*[[]] * 5001), "5,001 pages, and the limit is 5,000"),
    "too large": ("a.txt", lambda: bytes(50_000_001), "larger than 50 MB"),
    "too long": ("a.txt", lambda: b"a" * 10_000_001, "the limit is 10,000,000"),
    "not a zip": ("a.docx", lambda: b"\xd0\xcf\x11\xe0", "a.docx is locked, broken or not"),
    "another zip": ("a.docx", lambda: zipped("notes.txt", 0), "no text in a.docx"),
    "bad XML": ("a.docx", lambda: zipped("_rels/.rels", 1), "a.docx is broken"),
    "unpacks too far": ("a.docx", lambda: zipped("word/document.xml", 201), "unpacks to more than 200 MB"),
    "unknown": ("a.xlsx", lambda: b"PK", "a.xlsx is of an unknown kind"),
    "unknown attachment": ("a.eml", lambda: with_attachment("b.xlsx"), "In a.eml: b.xlsx is of an unknown kind"),
    "not mail": ("a.eml", png, "a.eml is not an e-mail"),
    "not an image": ("a.png", lambda: b"text", "a.png is not an image"),
    "another encoding": ("a.txt", lambda: "Søn".encode("cp1252"), "a.txt is not UTF-8"),
}


@pytest.mark.parametrize(("name", "make", "words"), UNREADABLE.values(), ids=UNREADABLE)
def test_a_file_that_cannot_be_read_says_why(name, make, words):
    with pytest.raises(ConfigError, match=words):
        text_of(make(), name)


def test_wrong_arguments_say_what_to_write():
    with pytest.raises(ConfigError, match="bytes and a name"):
        Document(b"%PDF-")
    with pytest.raises(ConfigError, match="list of strings"):
        Document.from_pages("one page")
    with pytest.raises(ConfigError, match=r"Cannot read gone\.pdf"):
        _ = Document("gone.pdf").text


def test_every_row_of_the_warn_report_is_one_line():
    (report,), (labels,) = real("formats/WARN*.pdf"), real("formats/WARN*.jsonl")
    lines = [line for line in Document(report).text.split("\n") if re.match(r"[\d/]{10}\t", line)]
    rows = [list(json.loads(line).values())[1:] for line in labels.read_text().splitlines()]
    assert [line.split() for line in lines] == [" ".join(row).split() for row in rows]


def test_a_real_page_that_is_turned_starts_at_its_top():
    text = Document(*real("formats/nics*.pdf")).text
    assert text.index("Alabama\t18,870\t23,022") < text.index("Wyoming\t383") < text.index("DISCLAIMERS")


@pytest.mark.anyio
async def test_no_call_reads_a_file_on_the_event_loop(monkeypatch):
    threads, read = [], _document.read
    monkeypatch.setattr(_document, "read", lambda *file: threads.append(threading.current_thread()) or read(*file))
    first, second, third, fourth = (Document(b"One", name="a.txt") for _ in range(4))
    async with Client(ScriptedBackend("1")) as client:
        await client.generate(first, int)
        await client.map([second], int)
        async with client.stream(third, int) as stream:
            await stream.result()
        await evaluate(client, [(fourth, 1)], int)
    assert len(threads) == 4
    assert threading.current_thread() not in threads
