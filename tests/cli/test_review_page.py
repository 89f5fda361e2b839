"""The review page, in a real browser."""

import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest
from playwright.sync_api import expect

from jsonrail import load_labels
from jsonrail.testing import ScriptedServer
from tests.cli.orders import ANSWERS, RIGHT, TEXTS, read_rows, reader, write_job
from tests.documents.files import pdf
from tests.support.browser import chromium

MARKUP = '</script><img src=x onerror="document.title=1"><!-- {{ 7*7 }} \u2028'


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


class Reviewer:
    """Runs the batch, and works on its page."""

    def __init__(self, run, page):
        self._run, self.page = run, page

    def batch(self, *flags, answers=ANSWERS, inputs="in.jsonl", results="out.jsonl"):
        # Playwright keeps an event loop on this thread.
        with ScriptedServer(reader(answers), dialect="vllm") as server, ThreadPoolExecutor() as pool:
            job = inputs, results, "-s", "schema.json", "--base-url", server.base_url, "--evidence"
            pool.submit(self._run, "batch", *job, "--html", "review.html", "--csv", "values.csv", *flags).result()
        self.page.goto(Path("review.html").resolve().as_uri())

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def enter(self, *texts):
        for text in texts:
            self.page.keyboard.insert_text(text)
            self.press("Enter")

    def go_to(self, pointer):
        self.page.click(f'.jr-row[data-pointer="{pointer}"] .jr-pointer')

    @property
    def pointer(self):
        return self.page.get_attribute(".jr-row.jr-current", "data-pointer")

    def save(self):
        with self.page.expect_download() as download:
            self.press("Control+s")
        download.value.save_as("labels.json")
        return {label.id: label for label in load_labels("labels.json")}


@pytest.fixture
def person(run, browser):
    write_job()
    errors, requests = [], []
    with browser.new_context() as context:
        context.set_default_timeout(20_000)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        yield Reviewer(run, page)
    assert errors == []
    assert all(url.startswith(("data:", "blob:")) or url.endswith("/review.html") for url in requests)


def test_a_round_by_keyboard_alone(person):
    person.batch()
    assert person.pointer == "/total"
    person.press("e")
    person.enter("1200,50")
    assert person.pointer == "/lines/1/count"
    person.press("x", "+")
    person.enter("jam", "3")
    person.press(*["ArrowDown"] * 20, "+")
    person.enter("oil", "4")
    person.press("a")
    assert person.pointer == "/day"
    person.press("n")
    labels = person.save()
    assert (labels["001"].value, labels["001"].is_complete) == (RIGHT["001"], True)
    assert (labels["003"].value, labels["003"].checked) == (RIGHT["003"], {"/day"})

    person.batch("--labels", "labels.json")
    assert [(row["total"], row["day"], row["doubtful"]) for row in read_rows()[::2]] == [
        ("1200.5", "2026-03-14", ""),
        ("8", "", ""),
    ]
    assert person.page.is_visible("text=There are none.")


def test_no_edit_is_lost_to_a_reload_or_a_rerun(person):
    person.batch()
    person.press("e")
    person.enter("12345678901234567.01")
    person.press("ArrowUp", "e")
    person.page.keyboard.insert_text("ja")
    person.page.reload()
    person.press("End")
    person.enter("m")
    person.press("ArrowRight", "n")

    # Now the model gets the first row right, so the page no longer has it, and the last row has other values.
    person.batch(answers=RIGHT | {"003": ANSWERS["003"] | {"code": "X"}}, results="again.jsonl")
    assert person.page.locator(".jr-queue bdi").all_inner_texts() == ["003"]
    labels = person.save()
    assert labels["001"].value["total"] == Decimal("12345678901234567.01")
    assert (labels["001"].value["lines"][1]["product"], labels["003"].checked) == ("jam", {"/day"})

    # A label that was changed elsewhere after the save is the newer one. A new browser gets all from the command.
    Path("labels.json").write_text(Path("labels.json").read_text().replace("jam", "fig"))
    person.batch("--labels", "labels.json")
    assert person.save()["001"].value["lines"][1]["product"] == "fig"
    person.page.evaluate("localStorage.clear()")
    person.page.reload()
    assert person.save().keys() == {"001", "003"}


def test_a_number_may_be_typed_as_a_page_prints_it(person):
    person.batch()
    printed = {"$ 150.00": "150.00", "56,02 €": "56.02", "-£1,101.94": "-1101.94", "€ -9,32": "-9.32", "007": "7"}
    printed |= {"1.200,50": "1200.50", "1\u202f200": "1200", "1'200.5": "1200.5", "1,200,000": "1200000"}
    ambiguous = dict.fromkeys(["1,200", "$1,200", "1,200,5", "12,34.5", "0,200.5", "1 2", "5$5", "$"])
    for text, number in (printed | {"1.200": "1.200"} | ambiguous).items():
        person.go_to("/total")
        person.press("e")
        person.enter(text)
        assert person.page.is_visible(".jr-problem") == (number is None), text
        if number:
            assert person.page.inner_text('[data-pointer="/total"] .jr-value') == number
        person.press("Escape")


def test_a_date_may_be_typed_as_a_page_prints_it(person):
    person.batch()
    printed = dict.fromkeys(["25/12/2018", "12-25-2018", "2018/12/25", "Tue, Dec. 25th, 2018"], "2018-12-25")
    printed |= dict.fromkeys(["4 March 2024", "4. MÄRZ 2024", "4 de marzo de 2024", "2024年3月4日"], "2024-03-04")
    printed |= {"3.3.2024": "2024-03-03", "the 1st of May 2024": "2024-05-01"}
    refused = {"3/4/2024": "may come first. Type 2024-03-04 or 2024-04-03", "25/12/18": "year with four digits"}
    refused |= dict.fromkeys(["31 April 2024", "March 2024", "3-5 March 2024", "Jan Feb 2024", "1/2024/2025"], "as in")
    for text, shown in (printed | refused).items():
        person.go_to("/day")
        person.press("e")
        person.enter(text)
        assert shown in person.page.inner_text(".jr-problem" if text in refused else '[data-pointer="/day"] .jr-value')
        person.press("Escape")
    assert person.save()["001"].value["day"] == "2024-05-01"


def test_a_time_is_taken_only_if_the_clock_and_the_calendar_have_it(person):
    formats = {"at": {"type": "string", "format": "time"}, "sent": {"type": "string", "format": "date-time"}}
    write_job({"003": TEXTS["003"]}, {"type": "object", "properties": formats})
    person.batch("--threshold", "1", answers={"003": {"at": "09:00:00Z", "sent": "2026-01-01T09:00:00Z"}})
    right = {"at": "14:30:00+02:00", "sent": "2024-02-29T00:30:00+02:00"}
    for key, wrong in [("at", "25:00:00"), ("sent", "2026-02-29T14:30:00"), ("sent", "2026-02-28T14:61:00")]:
        person.go_to(f"/{key}")
        person.press("e")
        person.enter(wrong)
        assert "Type it as in" in person.page.inner_text(".jr-problem")
        person.press("Control+a")
        person.enter(right[key])
    assert person.save()["003"].value == right


def test_the_reason_for_a_refusal_is_in_view_below_the_last_row(person):
    person.page.set_viewport_size({"width": 1200, "height": 500})
    person.batch()
    person.press(*["ArrowDown"] * 20, "+")
    person.enter("oil", "some")
    expect(person.page.locator(".jr-problem")).to_be_in_viewport(ratio=0.9)


def test_only_what_fits_the_output_is_taken_and_all_can_be_undone(person):
    person.batch()
    for pointer, text, advice in [
        ("/total", "1,200", "Type a number"),
        ("/day", "2026-02-30", "as in 2026-01-31"),
        ("/lines/0/count", "2.5", "whole number"),
        ("/lines", '"tea"', "no such value"),
    ]:
        person.go_to(pointer)
        person.press("e")
        person.enter(text)
        assert advice in person.page.inner_text(".jr-problem")
        person.press("Escape")
    assert person.save() == {}

    for pointer in "/unit", "/paid":
        person.go_to(pointer)
        person.press("e", "ArrowDown", "Enter")
    person.press("a", "u")
    [label] = person.save().values()
    assert (label.value["unit"], label.value["paid"], label.checked) == ("MW", False, {"/unit", "/paid"})


def test_texts_stay_text(person):
    schema = {"type": "object", "properties": {MARKUP: {"type": "string", "description": MARKUP}, "__proto__": {}}}
    write_job({MARKUP: f"Text {MARKUP}"}, schema)
    value = {MARKUP: f"<b>{MARKUP}", "__proto__": "x"}
    person.batch("--threshold", "1", answers={"003": value})
    assert person.page.text_content(".jr-source") == f"Text {MARKUP}"
    assert person.page.locator(".jr-row .jr-value").all_text_contents() == list(value.values())
    person.press("a")
    assert person.save()[MARKUP].value == value
    assert (person.page.locator("img").count(), person.page.title()) == (0, "Review")


def test_a_value_is_lit_on_its_page_and_corrected_from_the_text(person):
    Path("a.pdf").write_bytes(pdf([(50, 50, "Terms")], [(50, 50, TEXTS["003"])]))
    person.batch(inputs="a.pdf")
    person.go_to("/total")
    lit = person.page.locator(".jr-sheet", has=person.page.locator(".jr-box.jr-current:visible"))
    assert lit.locator("img").get_attribute("alt") == "Page 2"

    person.go_to("/code")
    person.press("t")
    corner = person.page.locator(".jr-source").bounding_box()
    person.page.mouse.dblclick(corner["x"] + 30, corner["y"] + 28)
    person.press("e", "Enter")
    assert person.save()["a.pdf"].value["code"] == "Terms"


def test_an_input_whose_replies_were_rejected_can_be_typed_in(person):
    write_job({"003": TEXTS["003"]})
    person.batch("--max-attempts", "1", answers={"003": {"unit": "kW"}})
    person.press("e")
    person.enter("=B3", "", "8")
    person.press("ArrowUp", "ArrowUp", "Enter", "ArrowUp", "ArrowUp", "Enter", "Enter")
    person.save()
    person.batch("--max-attempts", "1", "--labels", "labels.json", answers={"003": {"unit": "kW"}})
    [row] = read_rows()
    assert (row["error"], row["total"], row["paid"], row["checked"]) == ("ConstraintIgnored", "8", "true", "yes")
    assert json.loads(Path("labels.json").read_text())["labels"][0]["value"] == RIGHT["003"]


def test_a_browser_that_keeps_nothing_says_so_and_still_saves(person):
    person.page.add_init_script("Storage.prototype.setItem = () => { throw new DOMException('Full'); };")
    person.batch()
    person.press("n", "ArrowRight", "n")
    assert person.page.is_visible("#jr-warning")
    assert person.save().keys() == {"001", "003"}
