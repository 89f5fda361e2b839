"""A document that does not fit is read in parts, and gives one value with each row once."""

import csv
import io
import json
import re
import time
from decimal import Decimal
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, model_validator

from jsonrail import (
    Choice,
    ConfigError,
    Document,
    InvalidOutput,
    PromptTooLong,
    Quoted,
    Refused,
    Regex,
    Remote,
    ServerError,
    SyncClient,
    Timeouts,
    TotalTimeout,
    Truncated,
)
from jsonrail._documents import contents_of
from jsonrail._sources import Span
from jsonrail._strategies.parts._outline import Outline
from jsonrail.testing import Reply, ScriptedBackend, ScriptedServer
from tests.documents.files import pdf, scan
from tests.documents.readers import NUMBER, TEXT, as_asked, list_of, object_of, reader, shown

HEADER = "Payee\tDay\tAmount"
#: Each tenth row is equal to the one before it.
ROWS = [{"payee": f"Firm {chr(65 + n % 23)}{chr(97 + n // 23)}", "amount": 100.5 + n} for n in range(120)]
ROWS = [ROWS[n - 1] if n % 10 == 9 else row for n, row in enumerate(ROWS)]
LINES = [f"{row['payee']}\t4 May\t{row['amount']}" for row in ROWS]
PAGES = ["\n".join(LINES[start : start + 30]) for start in range(0, 120, 30)]
STATEMENT = Document.from_pages([f"Account: A-17\n\n{HEADER}\n{PAGES[0]}", *PAGES[1:]])
FILLER = "\n\n".join(["Nothing of any weight is agreed in this clause, which only takes up room."] * 8)


class Payment(BaseModel):
    payee: str
    amount: float


class Statement(BaseModel):
    account: str
    rows: list[Payment] = Field(min_length=100)


def statement_in(text):
    rows = [{"payee": payee, "amount": float(amount)} for payee, amount in re.findall(r"(.+)\t4 May\t(.+)", text)]
    return {"account": next(iter(re.findall(r"Account: (\S+)", text)), None), "rows": rows}


def generate(prompt, output, step, **options):
    backend = ScriptedBackend(step)
    with SyncClient(backend, backoff=0) as client:
        return client.generate(prompt, output, **options), backend.requests


def test_a_document_that_fits_is_the_request_that_its_text_makes():
    result, requests = generate(["Read this.", STATEMENT], Statement, reader(statement_in))
    assert requests == generate(["Read this.", STATEMENT.text], Statement, reader(statement_in))[1]
    assert len(requests) == 1
    assert result.value.model_dump()["rows"] == ROWS


@pytest.mark.parametrize(
    ("limits", "options"),
    [({}, {"part_tokens": 100}), ({"context": 600}, {}), ({"reply": 200}, {}), ({"context": 600, "reply": 90}, {})],
    ids=["asked for", "refused", "cut off", "both"],
)
def test_rows_come_once_and_in_order_and_equal_ones_survive(limits, options):
    result, requests = generate(STATEMENT, Statement, reader(statement_in, **limits), evidence=True, **options)
    assert result.value.model_dump() == {"account": "A-17", "rows": ROWS}
    assert len(requests) == len(result.attempts) > 3
    found = [result.evidence[f"/rows/{n}/amount"] for n in range(120)]
    assert [STATEMENT.text.count("\n", 0, each.start) - each.page for each in found] == list(range(2, 122))
    assert (result.conflicts, result.uncovered, result.doubtful()) == ({}, {}, [])
    assert result.source == STATEMENT.text


def test_each_part_has_the_instruction_the_heading_and_the_header():
    document = Document(f"# Payments in May\n\nAccount: A-17\n\n{HEADER}\n{chr(10).join(LINES)}".encode(), name="a.md")
    _, requests = generate(
        ["Read this.", document], Statement, reader(statement_in), part_tokens=150, system="Be exact."
    )
    assert len(requests) > 3
    for request in requests:
        assert request.messages[0]["content"].startswith("Be exact.")
        assert re.match(rf"Read this.\s+# Payments in May.*{HEADER}\s+Firm", shown(request), re.S)


def test_parts_run_at_once():
    most_open = []
    backend = ScriptedBackend(
        lambda request: (
            most_open.append(backend.open_streams) or Reply(json.dumps(statement_in(shown(request))), wait=0.2)
        )
    )
    with SyncClient(backend) as client:
        client.generate(STATEMENT, Statement, part_tokens=50)
    assert 1 < max(most_open) < 8


@pytest.mark.parametrize(
    "record",
    ["Payee: {payee}\nDay: 4 May\nAmount: {amount}\n", "{payee}\t4 May\t{amount}\n  paid late\n"],
    ids=["labelled lines", "wrapped row"],
)
def test_a_cut_never_goes_through_a_record(record):
    text = "".join(record.format(**row) for row in ROWS)
    _, requests = generate(
        Document.from_pages([text]), object_of(rows=list_of(payee=TEXT)), '{"rows": []}', part_tokens=77
    )
    assert len(requests) > 5
    assert {shown(request).split()[-1] in ("late", *(str(row["amount"]) for row in ROWS)) for request in requests} == {
        True
    }
    assert not any(shown(request).endswith(".5") for request in requests if "late" in record)


LINE_KINDS = [HEADER, *LINES[:2], "", "  ", "# Title", "TERMS", "Name: Ada", "and so on", FILLER[:73] * 9, "x" * 900]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(LINE_KINDS), max_size=8), max_size=4), st.integers(5, 300), st.booleans())
def test_the_parts_hold_all_of_the_text_once(pages, size, has_crlf):
    document = Document.from_pages([*(("\r\n" if has_crlf else "\n").join(lines) for lines in pages), "End"])
    whole = [Span(0, len(document.text))]
    parts = Outline(contents_of(document)).cut(whole, size)
    cut = "".join(document.text[start:end] for spans in parts for start, end in spans)
    assert "".join(cut.split()) == "".join(document.text.split())


def test_a_first_row_that_was_taken_for_a_header_does_not_come_twice():
    rows = [{"payee": row["payee"], "town": "Oslo"} for row in ROWS[:9] + ROWS[10:19]]
    document = Document.from_pages(["\n".join("\t".join(row.values()) for row in rows)])

    def rows_in(text):
        return {"rows": [{"payee": payee, "town": town} for payee, town in re.findall(r"(.+)\t(.+)", text)]}

    result, requests = generate(
        document, object_of(rows=list_of(payee=TEXT, town=TEXT)), reader(rows_in), part_tokens=20
    )
    assert all("Firm Aa" in shown(request) for request in requests)
    assert result.value == {"rows": rows}


def groups_in(text):
    return {"groups": [statement_in(piece) for piece in re.split(r"(?=Account:)", text) if "4 May" in piece]}


def test_a_group_of_rows_that_a_cut_goes_through_is_one_group():
    groups = [{"account": f"A-{n}", "rows": ROWS[40 * n : 40 * n + 40]} for n in range(3)]
    text = "\n\n".join(f"Account: A-{n}\n{HEADER}\n" + "\n".join(LINES[40 * n : 40 * n + 40]) for n in range(3))

    schema = object_of(groups=list_of(account=TEXT, rows=list_of(payee=TEXT, amount=NUMBER)))
    result, _ = generate(Document.from_pages([text]), schema, reader(groups_in), part_tokens=90)
    assert result.value == {"groups": groups}


@pytest.mark.parametrize("part_tokens", [50, 90])
@pytest.mark.parametrize(("heading", "doubtful"), [("# Statement\n\n", []), ("", ["/groups"])], ids=["heading", "none"])
def test_groups_with_equal_values_of_their_own_stay_apart(heading, doubtful, part_tokens):
    pages = [f"{heading}Account: A-17\n\n{HEADER}\n" + "\n".join(LINES[n : n + 12]) for n in (0, 12, 24)]

    schema = object_of(groups=list_of(account=TEXT, rows=list_of(payee=TEXT, amount=NUMBER)))
    result, _ = generate(Document.from_pages(pages), schema, reader(groups_in), part_tokens=part_tokens)
    assert result.value == {"groups": [{"account": "A-17", "rows": ROWS[n : n + 12]} for n in (0, 12, 24)]}
    assert result.doubtful() == doubtful


@pytest.mark.parametrize("default", [None, "unknown"])
def test_two_objects_that_parts_give_for_one_field_are_not_blended(default):
    class Person(BaseModel):
        name: str
        phone: str | None = default

    class Letter(BaseModel):
        contact: Person

    def contact_in(text):
        return {"contact": {"name": "Ada"} if "Ada" in text else {"name": "Bob", "phone": "555-1234"}}

    document = Document.from_pages([f"Contact: Ada.\n\n{FILLER}", f"{FILLER}\n\nIt was Bob, on 555-1234."])
    result, _ = generate(document, Letter, reader(contact_in), part_tokens=170)
    assert result.value.contact == Person(name="Ada")
    assert [found.value for found in result.conflicts["/contact/phone"]] == ["555-1234"]


@pytest.mark.parametrize("options", [{}, {"part_tokens": 180}], ids=["whole", "in parts"])
def test_a_row_that_the_model_gives_twice_is_doubtful(options):
    def doubles(text):
        data = statement_in(text)
        return data | {"rows": [each for row in data["rows"] for each in [row] * (1 + (row == ROWS[5]))]}

    result, _ = generate(STATEMENT, Statement, reader(doubles), evidence=True, **options)
    assert sorted(result.doubtful()) == ["/rows/6/amount", "/rows/6/payee"]


def test_a_cut_never_goes_through_a_quoted_cell():
    rows = [{"payee": f'{row["payee"]}\nOslo, "Norway"\n\nEurope', "amount": row["amount"]} for row in ROWS[:30]]
    file = io.StringIO()
    csv.writer(file).writerows([("Payee", "Amount"), *(row.values() for row in rows)])

    def rows_in(text):
        cells = [row for row in csv.reader(io.StringIO(text)) if row and row[0] != "Payee"]
        return {"rows": [{"payee": payee, "amount": float(amount)} for payee, amount in cells]}

    schema = object_of(rows=list_of(payee=TEXT, amount=NUMBER))
    result, _ = generate(Document(file.getvalue().encode(), name="a.csv"), schema, reader(rows_in), part_tokens=70)
    assert result.value == {"rows": rows}


def test_the_callers_validators_and_check_see_only_the_whole_value():
    seen = []

    class Checked(Statement):
        @model_validator(mode="after")
        def note(self):
            seen.append(len(self.rows))
            return self

    with pytest.raises(InvalidOutput, match="Too many") as caught:
        generate(STATEMENT, Checked, reader(statement_in), part_tokens=100, check=lambda _: int("Too many"))
    assert seen == [120]
    assert caught.value.partial["rows"] == ROWS


def test_what_no_part_has_is_null_a_default_or_an_error():
    class Address(BaseModel):
        town: str

    class Details(Statement):
        address: Address | None
        currency: str = "EUR"
        note: str | None = "none given"

    class Strict(Statement):
        bank: str

    def with_empty_address(text):
        return statement_in(text) | {"address": {"town": None}}

    result, _ = generate(STATEMENT, Details, reader(with_empty_address), part_tokens=200, evidence=True)
    assert (result.value.address, result.value.currency, result.evidence["/currency"].value) == (None, "EUR", "EUR")
    assert result.value.note == "none given"
    with pytest.raises(InvalidOutput, match=r"(?s)parts of the document.*make it nullable") as caught:
        generate(STATEMENT, Strict, reader(statement_in), part_tokens=200)
    assert (caught.value.pointer, caught.value.partial["rows"]) == ("/bank", ROWS)


def test_a_validator_that_rejects_a_value_brings_no_advice_about_nulls():
    class Checked(Statement):
        account: Annotated[str, AfterValidator(int)]

    with pytest.raises(InvalidOutput, match="invalid literal") as caught:
        generate(STATEMENT, Checked, reader(statement_in), part_tokens=200)
    assert "nullable" not in str(caught.value)


def test_every_digit_of_a_decimal_survives():
    class Total(BaseModel):
        total: Decimal

    digits = "12345678901234567.89"
    step = lambda request: f'{{"total": {digits if digits in shown(request) else "null"}}}'  # noqa: E731
    result, _ = generate(Document.from_pages([FILLER, f"Total {digits}"]), Total, step, part_tokens=100)
    assert result.value.total == Decimal(digits)


@pytest.mark.parametrize("options", [{}, {"part_tokens": 200}], ids=["whole", "in parts"])
def test_each_row_keeps_the_class_that_the_model_chose(options):
    class Refund(Payment):
        pass

    class Mixed(BaseModel):
        rows: list[Payment | Refund]

    def kind_of(row):
        return Refund if row["amount"] % 3 < 1 else Payment

    def skips_one_at_first(request):
        rows = statement_in(shown(request))["rows"]
        return json.dumps({"rows": [{kind_of(row).__name__: row} for row in rows if row != ROWS[5] or len(rows) == 1]})

    result, _ = generate(STATEMENT, Mixed, skips_one_at_first, **options)
    assert result.value.rows == [kind_of(row)(**row) for row in ROWS]


def test_the_parts_wait_out_a_rate_limit():
    opens_at = time.monotonic() + 1.5

    def limited(request):
        is_open = time.monotonic() > opens_at or LINES[0] in shown(request)
        return reader(statement_in)(request) if is_open else Reply(status=429, headers={"retry-after": "0.1"})

    result, _ = generate(STATEMENT, Statement, limited, part_tokens=100)
    assert result.value.model_dump()["rows"] == ROWS


CONTRACT = Document.from_pages(
    [
        f"This is between Holm Timber and Ada Okafor.\n\nThe draft was under the law of Oregon.\n\n{FILLER}",
        FILLER,
        f"{FILLER}\n\nIt binds the Recipient and HOLM TIMBER.\n\nIt is governed by the law of Texas.",
    ]
)
TERMS = object_of(parties={"type": "array", "items": TEXT}, law=TEXT)


def terms_in(text):
    parties = re.findall(r"Holm Timber|Ada Okafor|Recipient|HOLM TIMBER", text)
    return {"parties": parties[:2], "law": next(reversed(re.findall(r"law of (\w+)", text)), None)}


@pytest.mark.parametrize("evidence", [False, True])
def test_one_more_request_settles_what_parts_disagree_on(evidence):
    result, requests = generate(CONTRACT, TERMS, reader(terms_in), part_tokens=180, evidence=evidence)
    assert result.value == {"parties": ["Holm Timber", "Ada Okafor"], "law": "Texas"}
    assert len(requests) == 4
    assert len(shown(requests[-1])) < len(CONTRACT.text) / 2
    others = {pointer: [(each.value, each.page) for each in found] for pointer, found in result.conflicts.items()}
    assert others == {"/parties": [("Recipient", 3)], "/law": [("Oregon", 1)]}
    assert sorted(result.doubtful()) == ["/law", "/parties"]


def test_a_value_that_parts_invent_loses_to_one_that_the_document_has():
    def invents(text):
        is_right = "Oregon" in text and "Recipient" not in text
        return {"parties": terms_in(text)["parties"] * 3, "law": "Oregon" if is_right else "Atlantis"}

    result, requests = generate(CONTRACT, TERMS, reader(invents), part_tokens=180)
    assert result.value == {"parties": ["Holm Timber", "Ada Okafor"], "law": "Oregon"}
    assert [found.value for found in result.conflicts["/law"]] == ["Atlantis"]
    assert "Atlantis" not in json.dumps(requests[-1].messages)


@pytest.mark.parametrize(("printed", "expected"), [("Nothing is dated.", None), ("Ar 6 Mehefin 2024.", "2024-06-06")])
def test_parts_that_each_invent_another_value_leave_a_doubtful_null(printed, expected):
    def guesses(request):
        is_second_part = "Recipient" in shown(request) and "passages" not in request.messages[0]["content"]
        return json.dumps({"day": "2021-03-09" if is_second_part else "2024-06-06"})

    document = Document.from_pages([f"{printed}\n\n{FILLER}", f"{FILLER}\n\nIt binds the Recipient."])
    schema = object_of(day={"type": ["string", "null"], "format": "date"})
    result, _ = generate(document, schema, guesses, part_tokens=180)
    assert (result.value, result.doubtful()) == ({"day": expected}, ["/day"])
    assert {found.value for found in result.conflicts["/day"]} == {"2024-06-06", "2021-03-09"} - {expected}


def test_a_settlement_that_gives_the_beginning_of_a_value_chooses_that_value():
    def cuts_short(text):
        terms = re.findall(r"\d years", text)
        return {"term": "2" if len(terms) > 1 else next(iter(terms), None)}

    document = Document.from_pages([f"The draft said 5 years.\n\n{FILLER}", f"{FILLER}\n\nIt lasts 2 years."])
    result, _ = generate(document, object_of(term=TEXT), reader(cuts_short), part_tokens=180)
    assert (result.value, [found.value for found in result.conflicts["/term"]]) == ({"term": "2 years"}, ["5 years"])


def test_an_appendix_of_names_does_not_keep_the_names_in_prose_from_being_settled():
    rivals = [f"Rival {letter}{letter.lower()}" for letter in "ABCDEFGHIJKLMNOP"]
    pages = [*[f"Holm Timber agrees.\n\n{FILLER}"] * 3, "\n".join(["Competitors:", *rivals, "", FILLER[:400]])]

    def parties_in(text):
        return {"parties": ["Holm Timber"] if "Holm" in text else re.findall(r"Rival \w+", text), "law": "x"}

    result, _ = generate(Document.from_pages(pages), TERMS, reader(parties_in), part_tokens=170)
    assert result.value["parties"] == ["Holm Timber"]
    assert [found.value for found in result.conflicts["/parties"]] == rivals


def test_parts_that_agree_need_no_more_requests():
    document = Document.from_pages([f"Holm Timber, under the law of Texas.\n\n{FILLER}"] * 3)
    result, requests = generate(document, TERMS, reader(terms_in), part_tokens=180)
    assert (result.value, result.conflicts, len(requests)) == ({"parties": ["Holm Timber"], "law": "Texas"}, {}, 3)


def test_a_thing_that_two_parts_describe_is_one_item():
    document = Document.from_pages([f"Holm Timber sells.\n\n{FILLER}", f"{FILLER}\n\nHolm Timber is in Oslo."])
    schema = object_of(parties=list_of(name=TEXT, town={"type": ["string", "null"]}))

    def parties_in(text):
        return {"parties": [{"name": "Holm Timber", "town": "Oslo" if "Oslo" in text else None}] * ("Holm" in text)}

    result, _ = generate(document, schema, reader(parties_in), part_tokens=170)
    assert (result.value, result.conflicts) == ({"parties": [{"name": "Holm Timber", "town": "Oslo"}]}, {})


def test_a_choice_is_made_for_the_whole_document():
    def kind_in(request):
        text = shown(request)
        return json.dumps({"value": terms_in(text)["law"]})

    result, _ = generate(CONTRACT, Choice("Oregon", "Texas"), kind_in, part_tokens=180)
    assert result.value == "Texas"


WIDE = {f"field_{n}": f"value {n}" for n in range(150)}
WIDE_DOCUMENT = Document.from_pages(["\n".join(f"{key} is {value}." for key, value in WIDE.items())])


def test_an_output_that_is_too_wide_for_one_reply_is_asked_for_in_groups():
    schema = object_of(inner=object_of(**dict.fromkeys(WIDE, TEXT)))
    result, requests = generate(WIDE_DOCUMENT, schema, reader(lambda _: {"inner": WIDE}, reply=300))
    assert result.value == {"inner": WIDE}
    assert {shown(request) for request in requests} == {WIDE_DOCUMENT.text}
    assert len(requests) < 8


def test_an_output_that_is_too_wide_for_the_server_has_every_key_enforced():
    asked = []

    def answer(request):
        schema = request.json["response_format"]["json_schema"]["schema"]
        asked.append(list(schema["properties"]))
        return json.dumps(as_asked(WIDE, schema, schema))

    with ScriptedServer(answer) as server:
        remote = Remote("m", base_url=server.base_url, dialect="azure", api_key="k")
        with SyncClient(remote) as client:
            assert client.structured(WIDE_DOCUMENT, object_of(**dict.fromkeys(WIDE, TEXT))) == WIDE
    assert sorted(key for keys in asked for key in keys) == sorted(WIDE)
    assert max(map(len, asked)) <= 100


def test_a_part_that_fails_fails_the_call_which_keeps_what_was_read():
    def refuses_page_3(request):
        return Reply(refusal="No.") if LINES[70] in shown(request) else reader(statement_in)(request)

    with pytest.raises(Refused, match="on page 3 of the document") as caught:
        generate(STATEMENT, Statement, refuses_page_3, part_tokens=180)
    assert caught.value.partial["rows"][:60] == ROWS[:60]
    assert sum(attempt.error is None for attempt in caught.value.attempts) >= 2


@pytest.mark.parametrize(("limits", "error"), [({"reply": 2}, Truncated), ({"context": 20}, PromptTooLong)])
def test_a_limit_that_no_part_could_meet_ends_the_call_soon(limits, error):
    with pytest.raises(error) as caught:
        generate(Document.from_pages(PAGES * 50), Statement, reader(statement_in, **limits))
    assert len(caught.value.attempts) < 100  # Parts run at once, so the number varies a little.


def test_a_total_deadline_is_for_the_whole_document():
    def slowly(request):
        return Reply(json.dumps(statement_in(shown(request))), wait=0.3)

    with pytest.raises(TotalTimeout):
        generate(STATEMENT, Statement, slowly, part_tokens=10, timeouts=Timeouts(total=1))


@pytest.mark.parametrize(("prompt", "output"), [(STATEMENT.text, Statement), (STATEMENT, Regex("[a-z]+"))])
def test_a_string_and_a_text_output_are_never_split(prompt, output):
    with pytest.raises(PromptTooLong, match="Document") as caught:
        generate(prompt, output, reader(statement_in, context=600))
    assert len(caught.value.attempts) == 1


def test_a_quoted_value_that_a_part_invents_is_doubtful_at_its_place_in_the_whole():
    class Noted(Payment):
        note: Annotated[str | None, Quoted()]

    class Notes(BaseModel):
        rows: list[Noted]

    def insists(request):
        rows = statement_in(request.messages[1]["content"])["rows"]
        return json.dumps({"rows": [row | {"note": "zebra crossing" if row == ROWS[100] else None} for row in rows]})

    result, _ = generate(STATEMENT, Notes, insists, part_tokens=200)
    assert result.doubtful() == ["/rows/100/note"]
    assert [repair.pointer for repair in result.repairs] == ["/rows/100/note"]


def images_in(request):
    content = request.messages[-1]["content"]
    return [part for part in content if isinstance(part, dict) and part["type"] == "image_url"]


def test_a_page_without_text_goes_as_a_picture():
    document = Document(pdf([(50, 50, "Cover")], *[scan] * 9), name="a.pdf")
    _, requests = generate(document, object_of(total={"type": ["number", "null"]}), '{"total": 9}')
    assert len(requests) > 1
    assert sum(len(images_in(request)) for request in requests) == 9


def test_a_model_that_takes_no_images_gives_an_error_that_names_the_page():
    document = Document(pdf([(50, 50, "Cover")], scan), name="a.pdf")
    with pytest.raises(ServerError, match=r"no text on page 2 of a\.pdf"):
        generate(document, Payment, Reply(status=400, error="image input is not supported"))
    with pytest.raises(ConfigError, match="source="):
        generate(document, Annotated[str, Quoted()], "")


@pytest.mark.parametrize(
    ("limits", "options"), [({}, {}), ({}, {"part_tokens": 100}), ({"context": 600}, {}), ({"reply": 200}, {})]
)
def test_a_stream_gives_the_items_in_order(limits, options):
    backend = ScriptedBackend(reader(statement_in, **limits))
    with SyncClient(backend) as client, client.stream(STATEMENT, Statement, evidence=True, **options) as stream:
        items = stream.items("/rows")
        first, requests_before = next(items), len(backend.requests)
        assert [first, *items] == [Payment(**row) for row in ROWS]
        assert requests_before <= 2
        assert stream.result().evidence["/rows/119/payee"].page == 4


def test_the_partial_values_of_a_stream_only_grow():
    backend = ScriptedBackend(reader(statement_in))
    with SyncClient(backend) as client, client.stream(STATEMENT, Statement, part_tokens=100) as stream:
        partials = list(stream.partials())
    assert len(partials) > 2
    assert all(partial["rows"] == ROWS[: len(partial["rows"])] for partial in partials)
    assert partials[-1] == {"account": "A-17", "rows": ROWS}
