"""Cases that the tests share. The files in tests/cases are model-written."""

import json
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "cases"


def _records(name):
    with (FOLDER / name).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


REPLIES = _records("replies.jsonl")
MORE_REPLIES = _records("more-replies.jsonl")
SCHEMAS = _records("schemas.jsonl")
QUOTES = (FOLDER / "quotes.txt").read_text("utf-8").splitlines()

# The next three have the shapes of schemas that are reported to hang a server or loop a model on whitespace.
_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_NOTES = {"type": "array", "items": {"type": "object", "properties": {"name": _TEXT, "comment": _TEXT}}}

CHARACTER = {
    "type": "object",
    "properties": {
        "age": {"type": "integer"},
        "armor": {"enum": ["leather", "chainmail", "plate"]},
        "weapon": {"enum": ["sword", "axe", "mace", "spear", "bow", "crossbow"]},
        "strength": {"type": "integer"},
    },
    "required": ["age", "armor", "weapon", "strength"],
}
TWELVE_LISTS = {"properties": dict.fromkeys("abcdefghijkl", _TEXTS)}
SPARQL = {
    "properties": {
        "main_intent": _TEXT,
        "expected_output": _TEXT,
        "key_entities": _TEXTS,
        "key_properties": _NOTES,
        "classes": _TEXT,
        "properties": _TEXT,
        "sparql_query_form": _TEXT,
        "variables": _NOTES,
        "properties_marked_as_optional": _TEXTS,
        "triple_patterns_for_relations": _TEXTS,
        "triple_patterns_for_classes": _TEXTS,
        "additional_properties": _TEXTS,
        "filters_and_constraints": _TEXTS,
        "output_variables": _TEXTS,
        "sparql_query": _TEXT,
    }
}
