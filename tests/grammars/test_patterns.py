"""JSON Schema's `pattern`, rewritten for each server's schema compiler."""

import json
import re

import httpx
import pytest

from jsonrail_schema._grammars._regexes import rewrite_pattern
from jsonrail_schema._reading._patterns import search_pattern
from tests.grammars import compilers, samples
from tests.grammars.samples import disagreements

CASES = [
    (r"^\d{3}\s[\w-]+$", ["204 left-wing_b", "204\tx", "20 a", "ddd sw", "204 a!", "204 é", "٢٠٤ a"]),
    ("^img_|png$", ["img_1.gif", "logo.png", "my_img_1.gif", 'img_"\\\n', "é🦊png"]),
    ("@", ["a@b", '"@"', "ab"]),
    ("^.+$", ['say "hi"', "back\\slash", "tab\t", "two\nlines", ""]),
    ("^[^a]$", ['"', "\\", "\n", "é", "a", ""]),
    (r'^a"b\\c\/$', ['a"b\\c/', "abc"]),
    (r"^([a-z]+(,|$))+$", ["a,b", "a,", ",a", "a,,b"]),
    (r"^\$\^\.?[\^\]\-]é+$", ["$^.^éé", "$^]é", "$^x-é"]),
    (r"^(?<n>\u00e9|\ud83e\udd8a|\u{1F98B})[^]$", ["é\n", "🦊a", "🦋b", "ea"]),
    (r"^\p{Greek}+$", ["αβ", "ab"]),
    (r"^\x01\x1fa$", ["\x01\x1fa", "a"]),
    ("^$", ["", "a"]),
]
SERVERS = [
    ("plain", compilers.llguidance_schema),
    ("xgrammar", compilers.xgrammar_schema),
    ("outlines", compilers.outlines_schema),
]


@pytest.mark.parametrize(("flavour", "compiler"), SERVERS)
@pytest.mark.parametrize(("pattern", "values"), CASES)
def test_the_server_allows_the_json_of_exactly_the_matching_strings(flavour, compiler, pattern, values):
    accepts = compiler({"type": "string", "pattern": rewrite_pattern(pattern, flavour)})
    as_json = lambda value: accepts(json.dumps(value, ensure_ascii=False))  # noqa: E731
    assert disagreements(as_json, lambda value: search_pattern(pattern, value), values) == []


@pytest.mark.parametrize(("flavour", "compiler"), SERVERS)
@pytest.mark.parametrize("pattern", ["^.*$", "^[^é]+$", r"^\S*$", "a"])
def test_no_pattern_lets_broken_json_through(flavour, compiler, pattern):
    accepts = compiler({"type": "string", "pattern": rewrite_pattern(pattern, flavour)})
    assert [text for text in ('"a"b"', '"a\\"', '"a\x01"', '"a\\x"', '"ab"') if accepts(text)] == ['"ab"']


def test_anchors_bind_wherever_they_stand():
    texts, compared = samples.texts("abc", 4), 0
    for seed in range(400):
        pattern = samples.regex(seed, ["a", "b", "[^a]", "."], anchors=["^", "$"] * 2)
        if (rewritten := rewrite_pattern(pattern, "plain")) is not None:
            compared += 1
            assert disagreements(re.compile(rewritten).search, re.compile(pattern).search, texts) == [], pattern
    # The others match nothing, as "a^b" does.
    assert compared > 300


@pytest.mark.parametrize("flavour", ["plain", "xgrammar", "llamacpp", "outlines"])
@pytest.mark.parametrize(
    "pattern",
    ["^(?=.*[0-9]).+$", r"(a)\1", r"\bword\b", "^.{0,5000}$", "^(a{99}){99}$", "a.{20}$", r"^\p{L}+$", "a^", "(", "[]"],
)
def test_what_is_inexpressible_or_costly_is_left_to_the_client(flavour, pattern):
    assert rewrite_pattern(pattern, flavour) is None


@pytest.mark.live
@pytest.mark.parametrize(
    "pattern",
    [r"^\d{3}\s\w{2}$", r"^(?:ab\.?|\$\^)[\^\]\-]é{2}$", r'^"\\.{1,3}\/$', r"^(a?){3}\x41[^\d]$", r"^\(\d\)$|^\[\]$"],
)
def test_llama_server_enforces_the_rewritten_pattern(llama_server, pattern):
    schema = {"type": "string", "pattern": rewrite_pattern(pattern, "llamacpp")}
    body = {"prompt": "A JSON string:", "json_schema": schema, "n_predict": 40, "temperature": 0}
    reply = httpx.post(f"{llama_server.origin}/completion", json=body, trust_env=False, timeout=120)
    assert search_pattern(pattern, json.loads(reply.raise_for_status().json()["content"]))
