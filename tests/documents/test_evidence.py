"""Values have their page and box, items are placed as rows, and rows that were left out are noticed."""

import json
import re

import pytest
from pydantic import BaseModel, Field

from jsonrail import Document, Timeouts
from jsonrail.testing import Reply
from tests.documents.files import HEIGHT, WIDTH, pdf, scan, table
from tests.documents.readers import NUMBER, TEXT, list_of, object_of, reader, shown
from tests.documents.test_parts import HEADER, LINES, ROWS, STATEMENT, Payment, Statement, generate, statement_in
from tests.evaluation.pages import parse

PAYMENTS = object_of(rows=list_of(payee=TEXT, amount=NUMBER))


def answered(prompt, output, data, **options):
    return generate(prompt, output, json.dumps(data), evidence=True, **options)[0]


@pytest.mark.parametrize("pages", [1, 9])
def test_a_value_that_the_text_lacks_may_be_from_a_scan(pages):
    document = Document(pdf([(50, 50, "Sold by Holm")], *[scan] * pages), name="a.pdf")
    # The line that stands for the first scan has a 2 in it.
    data = {"seller": "Holm", "city": "Oslo", "crates": 2}
    result = answered(document, object_of(seller=TEXT, city=TEXT, crates=NUMBER), data)
    assert ([found.page for found in result.evidence.values()], result.doubtful()) == ([1, None, None], [])


def test_a_value_has_its_page_and_a_box_for_each_of_its_lines():
    document = Document(
        pdf([(50, 50, "Cover")], [(300, 400, "Sold by Holm"), (300, 412, "Timber in May")]), name="a.pdf"
    )
    found = answered(["Read this.", document], object_of(seller=TEXT), {"seller": "Holm Timber"}).evidence["/seller"]
    assert (found.page, document.text[found.start : found.end]) == (2, "Holm\nTimber")
    points = [edge * side for box in found.boxes for edge, side in zip(box, (WIDTH, HEIGHT) * 2, strict=True)]
    assert points == pytest.approx([336, 391, 360, 402, 300, 403, 331, 414], abs=2)


@pytest.mark.parametrize(("angle", "corner"), [(90, (1, 0)), (180, (1, 1)), (270, (0, 1))])
def test_a_box_is_on_the_page_as_that_is_shown(angle, corner):
    def turned(canvas):
        canvas.translate(WIDTH / 2, HEIGHT / 2)
        canvas.rotate(-angle)
        canvas.drawString(-280, 280, "Holm Timber")

    result = answered(Document(pdf(turned), name="a.pdf"), object_of(seller=TEXT), {"seller": "Holm"})
    [(left, top, _, _)] = result.evidence["/seller"].boxes
    assert (round(left), round(top)) == corner


def test_a_pdf_that_is_given_as_a_path_is_sent_as_a_file_and_is_the_source(tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf([(50, 50, "Invoice A-17")]))
    schema = object_of(number=TEXT | {"x-quoted": True})
    result, [request] = generate(["Read this.", tmp_path / "a.pdf"], schema, '{"number": "a-17"}', evidence=True)
    assert [part["type"] for part in request.messages[-1]["content"]] == ["text", "file"]
    assert (result.value, result.evidence["/number"].page) == ({"number": "A-17"}, 1)


def test_the_page_draws_only_the_pages_that_hold_values():
    rows = [("Holm", "4 May", "12.50"), ("Okafor", "5 May", "7.25"), ("Berg", "6 May", "3.75")]
    document = Document(pdf([(50, 50, "Cover")], table(rows)), name="<b>.pdf")
    data = {"rows": [{"payee": "Holm", "amount": 12.5}, {"payee": "Berg", "amount": 3.75}]}
    html = answered(document, PAYMENTS, data).to_html()
    page = parse(html)
    assert [name.text for name in page.with_class("jr-sheet-name")] == ["<b>.pdf, page 2"]
    assert (html.count("data:image/jpeg"), len(page.with_class("jr-box")), len(page.with_class("jr-left-out"))) == (
        1,
        5,
        1,
    )
    assert set(re.findall(r'href="#([^"]+)"', html)) <= set(re.findall(r' id="([^"]+)"', html))


@pytest.mark.parametrize("order", [1, -1], ids=["in order", "sorted the other way"])
def test_values_that_many_rows_share_are_placed_on_their_own_row(order):
    rows = [{"payee": "ABC"[n % 3] * 4, "amount": 10 + n % 4} for n in range(12 if order < 0 else 36)]
    text = "\n".join(f"{row['payee']}\t{row['amount']}" for row in rows)
    evidence = answered(text, PAYMENTS, {"rows": rows[::order]}).evidence
    lines = [text.count("\n", 0, found.start) for found in evidence.values()]
    assert lines == [line for line in range(len(rows))[::order] for _ in "ab"]


def test_mentions_of_one_value_are_placed_in_order():
    text = "From Lyon. Leave Lyon at 6 for Graz, back to Lyon."
    result = answered(text, list[str], {"value": ["Lyon", "Lyon", "Graz", "Lyon"]})
    assert [found.start for found in result.evidence.values()] == [5, 17, 31, 45]


def test_a_value_from_another_row_is_doubtful_unless_the_rows_share_it():
    text = "Holm\t12.50\tOslo\nOkafor\t7.25\nBerg\t3.75\nLund\t9.00"
    rows = [{"payee": payee, "amount": amount, "town": "Oslo"} for payee, amount in [("Holm", 12.5), ("Okafor", 7.25)]]
    rows += [{"payee": "Berg", "amount": 9, "town": None}, {"payee": "Lund", "amount": 3.75, "town": None}]
    schema = object_of(rows=list_of(payee=TEXT, amount=NUMBER, town={"type": ["string", "null"]}))
    assert sorted(answered(text, schema, {"rows": rows}).doubtful()) == ["/rows/2/amount", "/rows/3/amount"]


FORMS = {
    "tabs": "{payee}\t4 May\t{amount}",
    "bars": "| {payee} | 4 May | {amount} |",
    "commas": "{payee},4 May,{amount}",
    "spaces": "{payee} {amount}",
    "sentences": "We paid {payee} the sum of {amount} euros.",
    "records": "Payee: {payee}\nAmount: {amount}\n",
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("kept", [[1, 2, 3, 5, 6, 7], [0, 1, 2]], ids=["gaps", "stops early"])
def test_the_rows_that_are_left_out_are_uncovered_and_nothing_else(form, kept):
    rows = "\n".join(form.format(**row) for row in ROWS[:8])
    text = f"Payments of 2026, page 1 of 2\n\n{rows}\n\nPlease pay within 30 days, to account 12345."
    result = answered(text, PAYMENTS, {"rows": [ROWS[n] for n in kept]})
    payees = [re.search(r"Firm \w+", text[start:end])[0] for start, end in result.uncovered["/rows"]]
    assert payees == [ROWS[n]["payee"] for n in range(8) if n not in kept]
    assert (result.doubtful(), len(result.attempts)) == (["/rows"], 2)


@pytest.mark.parametrize("header", [HEADER, "Recipient\tDate\tSum"])
def test_an_empty_list_is_doubtful_if_a_table_fits_its_items(header):
    schema = object_of(rows=list_of(payee=TEXT, day=TEXT, amount=NUMBER))
    result = answered("\n".join([header, *LINES[:5]]), schema, {"rows": []})
    assert [result.source[start:end] for start, end in result.uncovered["/rows"]] == LINES[:5]


def test_the_total_deadline_covers_the_request_for_rows_that_were_left_out():
    text = "\n".join([HEADER, *LINES[:8]])
    replies = iter(Reply(json.dumps({"rows": rows}), wait=0.6) for rows in (ROWS[:5], ROWS[5:8]))
    result, _ = generate(text, PAYMENTS, lambda _: next(replies), evidence=True, timeouts=Timeouts(None, None, 1))
    assert (len(result.value["rows"]), len(result.uncovered["/rows"])) == (5, 3)


class Three(BaseModel):
    rows: list[Payment] = Field(max_length=3)


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("Payee Amount\nFirm Aa 100.5\nFirm Ba 101.5\nFirm Ca 102.5\nTotal 304.5", PAYMENTS),
        (
            "Long ago we gave 100.5 to Firm Aa, and later on 101.5 to Firm Ba.\nThen Firm Ca got 102.5.\nIt is 3.",
            PAYMENTS,
        ),
        ("\n".join(LINES[:8]), Three),
        ("Firm Aa\t100.5\nFirm Ba\t1\t2\t101.5\nFirm Ca\t1\t2\t102.5\nDue with tax\t365.4", PAYMENTS),
    ],
    ids=["a header and a total", "prose", "a full list", "a total like an odd row"],
)
def test_a_complete_list_makes_one_request_and_no_doubt(text, output):
    result = answered(text, output, {"rows": ROWS[:3]})
    assert (result.uncovered, len(result.attempts)) == ({}, 1)


@pytest.mark.parametrize(
    ("prompt", "options"),
    [(STATEMENT.text, {"evidence": True}), (STATEMENT, {}), (STATEMENT, {"part_tokens": 200, "evidence": True})],
    ids=["plain prompt", "whole document", "in parts"],
)
def test_rows_that_a_second_request_gives_are_put_in_their_places(prompt, options):
    def skips_in_long_lists(text):
        data = statement_in(text)
        # Row 19 is equal to row 18.
        return data | {"rows": [row for n, row in enumerate(data["rows"]) if n not in (19, 24)]}

    result, requests = generate(prompt, Statement, reader(skips_in_long_lists), **options)
    assert (result.value.model_dump()["rows"], result.uncovered, result.doubtful()) == (ROWS, {}, [])
    assert 2 <= shown(requests[-1]).count("4 May") <= 8
    starts = [found.start for pointer, found in result.evidence.items() if pointer.endswith("/payee")]
    assert starts == sorted(set(starts))


def test_an_answer_stands_if_the_second_request_fails():
    def answers_once(request):
        return Reply(status=400) if len(request.messages) > 2 else json.dumps({"rows": ROWS[:3]})

    result, _ = generate("\n".join(LINES[:5]), PAYMENTS, answers_once, evidence=True)
    assert (result.value, len(result.uncovered["/rows"]), result.attempts[-1].error) == ({"rows": ROWS[:3]}, 2, None)
