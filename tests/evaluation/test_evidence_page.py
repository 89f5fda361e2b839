"""The page that shows one result's evidence."""

import re
import subprocess
import sys
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jsonrail import Client, ConfigError, Evidence, Result, Timings
from jsonrail.testing import ScriptedBackend
from tests.evaluation.pages import parse

MARKUP = "</div><script>alert(1)</script><img src=x onerror='a()'> \"&amp; <!-- </style>"


def evidence_page(source, evidence):
    return Result(None, "", "", (), Timings(None, 0), (), evidence=evidence, source=source).to_html()


def at(source, text, confidence=0.9, **signs):
    start = source.index(text)
    return Evidence(value=text, start=start, end=start + len(text), confidence=confidence, **signs)


def passages(page):
    """The text that is marked for each field, by the pointer that the field shows."""
    found = {}
    for row in page.with_class("jr-field"):
        [number] = row.with_class("jr-number")
        [pointer] = row.with_class("jr-pointer")
        found[pointer.text] = "".join(
            mark.text for mark in page.with_tag("mark") if f"jr-f{number.text}" in mark.classes
        )
    return found


def test_the_doubtful_come_first_with_their_reasons():
    source = "🎉 北京 to Oslo"
    evidence = {
        "/from": at(source, "北京", 0.95, probability=0.987),
        "/to": at(source, "Oslo", 0.6, similarity=0.8, agreement=0.6),
        "/price": Evidence(value=Decimal("12.50"), confidence=0.1),
        "/note": Evidence(value=None, confidence=0.7),
    }
    page = parse(evidence_page(source, evidence))
    assert list(passages(page).items()) == [("/price", ""), ("/to", "Oslo"), ("/note", ""), ("/from", "北京")]
    assert [value.text for value in page.with_class("jr-value")] == ["12.50", "Oslo", "null", "北京"]
    assert [[sign.text for sign in signs.children] for signs in page.with_class("jr-signs")] == [
        ["not in the source"],
        ["near match", "60% of samples"],
        [],
        ["probability 0.99"],
    ]
    assert "1 of 4 doubtful" in page.text


@given(st.text("ab <&\"'\n😀", min_size=1, max_size=12), st.data())
def test_any_overlap_of_passages_is_marked_and_keeps_the_source_whole(source, data):
    span = st.lists(st.integers(0, len(source)), min_size=2, max_size=2, unique=True).map(sorted)
    spans = data.draw(st.lists(span, max_size=5))
    evidence = {
        f"/{n}": Evidence(value=n, start=start, end=end, confidence=0.5) for n, (start, end) in enumerate(spans)
    }
    page = parse(evidence_page(source, evidence))
    assert page.with_class("jr-source")[0].text == source
    assert passages(page) == {f"/{n}": source[start:end] for n, (start, end) in enumerate(spans)}


def test_a_field_and_its_passage_link_to_each_other():
    page = parse(evidence_page("to Oslo", {"/to": at("to Oslo", "Oslo")}))
    [row], [anchor], [tag] = (page.with_class(name) for name in ("jr-field", "jr-anchor", "jr-tag"))
    assert row.attributes["href"] == "#" + anchor.attributes["id"]
    assert tag.attributes["href"] == "#" + row.attributes["id"]


def test_markup_in_a_source_a_key_or_a_value_stays_text():
    source = f"Dear {MARKUP}, hello {MARKUP}"
    page = parse(evidence_page(source, {f"/{MARKUP}": at(source, MARKUP)}))
    assert page.with_class("jr-source")[0].text == source
    assert passages(page) == {f"/{MARKUP}": MARKUP}
    assert page.with_class("jr-value")[0].text == MARKUP


def test_what_html_cannot_hold_is_replaced():
    source = "a\x00b\ud83dc"
    page = parse(evidence_page(source, {"": at(source, "b\ud83d")}))
    assert page.with_class("jr-source")[0].text == "a\ufffdb\ufffdc"


def test_without_a_source_only_the_fields_are_shown():
    page = parse(evidence_page(None, {"": Evidence(value="Oslo", confidence=0.6)}))
    assert not page.with_class("jr-source")
    assert "not in the source" not in page.text
    assert passages(page) == {"value": ""}


def test_pages_can_share_a_notebook():
    pages = [evidence_page(source, {"/to": at(source, "Oslo")}) for source in ("to Oslo", "from Oslo")]
    css = re.sub(r"/\*.*?\*/", "", parse("".join(pages)).with_tag("style")[0].text)
    selectors = [selector for rule in re.findall(r"([^{}]+)\{", css) for selector in re.split(r",(?![^(]*\))", rule)]
    assert selectors
    assert [selector for selector in selectors if not re.search(r"\.jr-(page|view)", selector)] == []


@pytest.mark.anyio
async def test_a_result_shows_its_page_if_it_has_evidence():
    client = Client(ScriptedBackend('["Oslo", "Lima"]'))
    result = await client.generate("Ship it to Oslo.", list[str], evidence=True)
    assert list(passages(parse(result.to_html())).items()) == [("/1", ""), ("/0", "Oslo")]
    assert result._repr_html_() == result.to_html()

    plain = await client.generate("Ship it to Oslo.", list[str])
    assert plain._repr_html_() is None
    with pytest.raises(ConfigError, match="evidence=True"):
        plain.to_html()


def test_the_template_engine_is_not_imported_until_a_page_is_made():
    program = "import sys; from jsonrail import *; import jsonrail._cli._batch; print('jinja2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
