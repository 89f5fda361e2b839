"""Replies that are not JSON but have one meaning, and their neighbours that have two or none."""

import json
import random
from enum import Enum

import pytest

from jsonrail import Choice, Guard, InvalidOutput, OutputError, Tag, Tagged, Truncated
from jsonrail._guard.replies._reasoning import REASONING_END, REASONING_MARKS
from jsonrail_schema import simplify
from tests.guard.feeding import COUNT, INTEGER, STRING, array, error, obj, outcome, run, value

LABEL = {"enum": ["no", "not sure", "in_stock", "3 stars", "7"]}
COUNTS = array(COUNT)


@pytest.mark.parametrize("opening", REASONING_MARKS)
def test_a_draft_in_reasoning_is_not_the_answer(opening):
    closing, draft = "".join(REASONING_MARKS[opening]), '<a>{"count": 3}</a>'
    assert value(COUNT, f'{opening}{draft}{closing}{{"count": 4}}') == {"count": 4}
    assert value(COUNT, f'So {draft}{closing}{{"count": 4}}') == {"count": 4}
    assert value(Choice("yes", "no"), f"{opening}yes{closing}no") == "no"
    assert value(Tagged(Tag("<a>", COUNT, "</a>")), f"{opening}{draft}{closing}").spans == ()
    assert error(COUNT, f"{opening}{draft}{closing}I cannot say.").keyword == "json"
    assert type(error(COUNT, opening + draft)) is Truncated
    assert REASONING_END.search(draft + closing)
    assert not REASONING_END.search(opening + draft)


def test_reasoning_whose_special_tokens_were_dropped():
    assert value(COUNT, 'analysisMaybe {"count": 3}. Count again.assistantfinal{"count": 4}') == {"count": 4}


@pytest.mark.parametrize(
    ("text", "meant", "kinds"),
    [
        ('{"a": "x1"\r\n "b": [1]\n "c": null\n "d": 1}', {"a": "x1", "b": [1], "c": None, "d": 1}, {"missing_comma"}),
        ('{"a": 1 "b": {} "c": true}', {"a": 1, "b": {}, "c": True}, {"missing_comma"}),
        ('{"a": "x" // one\n"b": 2}', {"a": "x", "b": 2}, {"missing_comma", "comment"}),
        ('[{"a": 1}{"a": 2} [3] [4]]', [{"a": 1}, {"a": 2}, [3], [4]], {"missing_comma"}),
        ('[\n "a"\n "b"\n 1\n -2\n true\n]', ["a", "b", 1, -2, True], {"missing_comma"}),
        ("{“a”: “say “hi” now”, “b”: [“x1”, “”]}", {"a": "say “hi” now", "b": ["x1", ""]}, {"punctuation", "quote"}),
        ("{‘a’: ‘it’s’}", {"a": "it’s"}, {"punctuation", "quote"}),
        ('{“a": „x“, "b": "y1", “c”: “z"}', {"a": "x", "b": "y1", "c": "z"}, {"punctuation"}),
        ("Here: {“a”：“先左，后右”，“b”：[1，2]}", {"a": "先左，后右", "b": [1, 2]}, {"punctuation", "prose"}),
        ('[\n  "No 6",\n  "a 2" nail"\n]', ["No 6", 'a 2" nail'], {"quote"}),
        ('["好"，"坏"]', ["好", "坏"], {"punctuation"}),
        ('["他说"好"，"坏"都行"]', ['他说"好"，"坏"都行'], {"quote"}),
        ('{"a": "27"，注意：很大"}', {"a": '27"，注意：很大'}, {"quote"}),
        ('["""a""", """""", """say "hi""""]', ["a", "", 'say "hi"'], {"triple_quotes"}),
        ("{'a': '''\n# it's\\tok\n'''}", {"a": "\n# it's\tok\n"}, {"triple_quotes", "single_quotes"}),
        ('{{"a": {{"b": "x "}}, "c": {"d": "1"}}}', {"a": {"b": "x "}, "c": {"d": "1"}}, {"doubled_braces"}),
        ('{"a": [("x1", "y2"), (1,), ()]}', {"a": [["x1", "y2"], [1], []]}, {"tuple"}),
        ('{1: "x1", -2: "y2", 30: "z"}', {"1": "x1", "-2": "y2", "30": "z"}, {"unquoted_key"}),
    ],
)
def test_near_json_is_read_and_reported(text, meant, kinds):
    found = outcome({}, text)
    assert found.value == meant, found.error
    assert {repair.kind for repair in found.repairs} == kinds
    assert error({}, text, repair=False)
    for cut in range(1, len(text)):
        assert run({"type": ["object", "array"]}, [text[:cut]]).error, text[:cut]


@pytest.mark.parametrize(
    "text",
    [
        '["one long "\n "sentence"]',
        '["one long"\n " sentence"]',
        '["first line\\n"\n "second line"]',
        '{"quote": """, "escape": """}',
        '["6", "big", "No 2" nails"]',
        "[1 -2]",
        "[[1][2]]",
        '{"a": 5"b": 1}',
        '{"a": 1\n 2}',
        '{"a": (3)}',
        '{"a": ((1, 2))}',
        '{"a": (1, 2]}',
        '{"a": 1,000: 2}',
        '{"a": 1, {"b": 2}}',
        '{{"a": 1}, {"a": 2}}',
        '["""def f():\n  """Doc."""\n"""]',
        "[“a” “b”]",
        '["6", "No 2" nails"]',
        '["a ½", "big 5" nails"]',
    ],
)
def test_what_has_two_meanings_or_none_is_an_error(text):
    assert type(error({}, text)) is InvalidOutput


def test_a_markdown_escape_is_dropped_only_where_the_schema_shows_it():
    assert value(obj(in_stock_now=LABEL), r'{"in\_stock\_now": "in\_stock"}') == {"in_stock_now": "in_stock"}
    assert value({}, r'{"dir\_old": "a\_b"}') == {r"dir\_old": r"a\_b"}


def generated_item(pick):
    """A short text with inch marks, quoted words and commas."""
    word, size = pick(["bolt", "pipe", "big", "Pro"]), pick(["6", "27", "1/2", "3.5"])
    parts = [word, word, word, size, f'{size}"', f'{size}"', f'"{word}"', f'"{word} {size}"', f'({size}")']
    return pick(parts) + "".join(pick([" ", " ", ", ", " x "]) + pick(parts) for _ in range(pick(range(4))))


def test_a_list_with_stray_quotes_is_read_rightly_or_refused():
    pick, right = random.Random(0).choice, 0
    for _ in range(2000):
        items = [generated_item(pick) for _ in range(pick([1, 2, 3]))]
        text = '["' + '", "'.join(items) + '"]'
        try:
            meant = json.loads(text)
        except ValueError:
            meant = items
        found = run(array(STRING), [text])
        assert found.error or found.value == meant, text
        right += not found.error
    assert right > 1400


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("no", "no"),
        (" not sure.\n", "not sure"),
        ("3 stars", "3 stars"),
        ("“no”", "no"),
        ("```\nno\n```", "no"),
        ("<think>not sure</think>\nno", "no"),
        ("not sure</think>no", "no"),
        ("no" + "\n" * 100, "no"),
    ],
)
def test_a_bare_label_is_the_whole_reply(text, meant):
    found = outcome(LABEL, text)
    assert found.value == meant, found.error
    kinds = [repair.kind for repair in found.repairs]
    assert "bare_label" in kinds
    assert "prose" not in kinds
    assert error(LABEL, text, repair=False)


@pytest.mark.parametrize("text", ["no way", "no\nnot sure", "not", "No", "7", "no...", "I say no", "[1, 2] no"])
def test_anything_more_or_less_is_no_label(text):
    assert error(LABEL, text)


def test_a_bare_label_gives_the_callers_type_whatever_shape_was_sent():
    class Mood(Enum):
        SAD = "sad"

    assert value(Mood, "sad") is Mood.SAD
    assert value(Mood, "Sad.", coerce=True) is Mood.SAD
    assert value(LABEL, "no", plan=simplify(LABEL, "openai")) == "no"


@pytest.mark.parametrize(
    "text",
    [
        '{"count": 1}\n{"count": 1}\n',
        '{"count": 1},\r\n\r\n{"count": 1}',
        'Here:\n```ndjson\n{"count": 1}\n{"count": 1}\n```\nThat is all.',
    ],
)
def test_coerce_reads_json_lines(text):
    found = outcome(COUNTS, text, coerce=True)
    assert found.value == [{"count": 1}] * 2, found.error
    assert "json_lines" in [repair.kind for repair in found.repairs]
    assert error(COUNTS, text)


@pytest.mark.parametrize(
    "rest", [",", '\n{"count": "x"}', '\nand\n{"count": 3}', '\nand {"count": 3}\n{"count": 4}', '\n```\n{"cou']
)
def test_some_of_the_lines_are_never_the_answer(rest):
    assert error(COUNTS, '{"count": 1}\n{"count": 2}' + rest, coerce=True)


def test_json_lines_are_not_complete_at_the_end_of_a_line():
    guard = Guard(COUNTS, coerce=True)
    for line in ('{"count": 1}\n', '{"count": 2}\n'):
        guard.feed(line)
        assert not guard.complete


@pytest.mark.parametrize("first", [json.dumps(COUNT), '{"thought": "count the rows"}'])
def test_with_coerce_the_answer_may_follow_another_object(first):
    assert value(COUNT, first + '\n{"count": 4}', coerce=True) == {"count": 4}
    with pytest.raises(OutputError):
        value(COUNT, first, coerce=True)


@pytest.mark.parametrize("text", ['"Sure," I say: %s', "Of [3, 4], %s", "[see below]\n%s", "%s\n\nSee [1, 2]."])
def test_coerce_makes_no_rival_answer_of_prose(text):
    assert value(obj(ids=array(INTEGER)), text % '{"ids": [7]}', coerce=True) == {"ids": [7]}
