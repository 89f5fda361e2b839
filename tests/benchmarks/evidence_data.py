"""The labelled rows of the evidence benchmarks, and how values are scored against them.

Each corpus is split in two. Prompts and the weights of `confidence` were chosen on the part "tune", which also
supplies the examples. Published figures come from the part "report".
"""

import json
import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from pathlib import Path

from tests.support import needs

CASES = Path(__file__).parents[1] / "cases"
EXAMPLES = 4


@dataclass(frozen=True)
class Row:
    text: str
    task: str
    schema: dict
    #: The labelled values, without the fields that are absent, and their places if the corpus has them.
    fields: dict
    spans: dict
    intent: str = ""
    examples: tuple = ()

    @property
    def value(self):
        return {name: self.fields.get(name) for name in self.schema["properties"]}

    @property
    def quoted_schema(self):
        properties = {name: {**member, "x-quoted": True} for name, member in self.schema["properties"].items()}
        return {**self.schema, "properties": properties}


def request_schemas():
    return json.loads((CASES / "requests.json").read_text("utf-8"))


def requests(part, count):
    """The same number of rows of each intent."""
    task, schemas, corpus = "Extract the fields of the request.", request_schemas(), needs.corpus("requests")
    rows = []
    for intent, schema in schemas.items():
        records = [record for record in corpus if record["intent"] == intent]
        shown = records[0::2][:EXAMPLES]
        examples = tuple(Row(each["text"], task, schema, each["fields"], each["spans"]) for each in shown)
        chosen = records[0::2][EXAMPLES:] if part == "tune" else records[1::2]
        for record in chosen[: count // len(schemas)]:
            rows.append(Row(record["text"], task, schema, record["fields"], record["spans"], intent, examples))
    return rows


def receipts(part, count):
    schema = json.loads((CASES / "receipt.schema.json").read_text("utf-8"))
    records = half(needs.corpus("receipts"), part)[:count]
    return [Row(each["text"], "Extract the fields of the receipt.", schema, each["fields"], {}) for each in records]


def half(records, part):
    return records[0::2] if part == "tune" else records[1::2]


def letters_and_digits(value):
    """What is compared of a value: no case, no punctuation, and no currency before an amount."""
    return re.sub(r"^rm(?=\d)", "", re.sub(r"[\W_]", "", str(value or "").lower()))


def is_right(row, name, value):
    return letters_and_digits(value) == letters_and_digits(row.fields.get(name))


def f1(rows, values):
    """F1 over the fields that have a value. A call that failed counts as an empty value."""
    right = given = 0
    for row, value in zip(rows, values, strict=True):
        filled = {name: member for name, member in value.items() if letters_and_digits(member)}
        given += len(filled)
        right += sum(is_right(row, name, member) for name, member in filled.items())
    return 2 * right / (given + sum(len(row.fields) for row in rows))


def not_in_text(rows, values):
    """How many values a plain search does not find. It shares no code with jsonrail's own lookup."""
    return sum(
        letters_and_digits(member) not in re.sub(r"[\W_]", "", row.text.lower())
        for row, value in zip(rows, values, strict=True)
        for member in value.values()
    )


def auroc(scored):
    """The chance that a right value has a higher score than a wrong one, from pairs of a score and a verdict."""
    right = [score for score, verdict in scored if verdict]
    wrong = sorted(score for score, verdict in scored if not verdict)
    if not right or not wrong:
        return float("nan")
    wins = sum(bisect_left(wrong, score) + bisect_right(wrong, score) for score in right) / 2
    return wins / (len(right) * len(wrong))
