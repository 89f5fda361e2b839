"""The model is shown what each format looks like, whether or not the server enforces it."""

import json

import pytest

from jsonrail_schema import simplify
from jsonrail_schema._rewrite import _formats
from jsonrail_schema._rewrite._sketch import sketch
from jsonrail_schema._rewrite._targets import TARGETS
from tests.schema.test_round_trips import record

LOOKS = [
    ({"format": "date"}, "YYYY-MM-DD"),
    ({"format": "date-time"}, "YYYY-MM-DDTHH:MM:SS"),
    ({"format": "time"}, "HH:MM:SS"),
    ({"format": "duration"}, "PnDTnHnMnS"),
    ({"pattern": _formats.TIME_PATTERN}, "HH:MM:SS"),
    ({"pattern": _formats.DATETIME_PATTERN}, "YYYY-MM-DDTHH:MM:SS"),
    ({"pattern": _formats.DECIMAL_PATTERN}, "no thousands separators"),
]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("constraint", "looks"), LOOKS)
def test_a_format_is_shown_once_and_never_as_a_regex(constraint, looks, target):
    string = {"type": "string", **constraint}
    schema = record({"a": string, "b": string, "c": {"anyOf": [string, {"type": "null"}], "title": "Other"}}, "ac")
    sent = simplify(schema, target).schema
    assert looks in sent["properties"]["a"]["description"]
    for drawn in (sketch(sent), sketch(schema)):
        assert drawn.count(looks) == 3
        assert "[0-9]" not in drawn


def test_a_pattern_of_the_callers_own_is_shown_beside_the_format():
    drawn = sketch(simplify({"type": "string", "format": "date", "pattern": "^20"}, "local").schema)
    assert "YYYY-MM-DD" in drawn
    assert "regular expression ^20" in drawn


@pytest.mark.parametrize("target", TARGETS)
def test_the_mark_for_quoted_values_is_neither_sent_nor_reported(target):
    plain = simplify(record({"a": {"type": "string"}}), target)
    marked = simplify(record({"a": {"type": "string", "x-quoted": True}}), target)
    assert json.dumps(marked.schema) == json.dumps(plain.schema)
    assert marked.changes == plain.changes
