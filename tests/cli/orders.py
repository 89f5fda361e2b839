"""A small job for the tests of labels: orders that a model reads with some mistakes."""

import csv
import json
from pathlib import Path

from jsonrail.testing import Reply

LINE = {"type": "object", "properties": {"product": {"type": "string"}, "count": {"type": "integer"}}}
SCHEMA = {
    "type": "object",
    "properties": {
        "code": {"type": "string"},
        "day": {"type": ["string", "null"], "format": "date"},
        "total": {"type": ["number", "null"]},
        "unit": {"enum": ["mW", "MW"]},
        "paid": {"type": "boolean"},
        "lines": {"type": "array", "items": LINE | {"required": ["product", "count"]}},
    },
    "required": ["code", "day", "total", "unit", "paid", "lines"],
}


def order(code, day, total, *lines):
    items = [{"product": product, "count": count} for product, count in lines]
    return {"code": code, "day": day, "total": total, "unit": "mW", "paid": True, "lines": items}


TEXTS = {
    "001": "Order 0042 of 14 March 2026, paid: 2 tea, 3 jam and 4 oil, in mW. Total 1200.50",
    "002": "Order 0077 (not 0078) of 1 February 2026, paid: 5 salt, in mW. Total 3.142",
    "003": "Order =B3, paid, in mW. Total 8",
}
RIGHT = {
    "001": order("0042", "2026-03-14", 1200.5, ("tea", 2), ("jam", 3), ("oil", 4)),
    "002": order("0077", "2026-02-01", 3.142, ("salt", 5)),
    "003": order("=B3", None, 8),
}
#: The first has a wrong total, a missed item and an invented one. The last has an invented day.
ANSWERS = RIGHT | {
    "001": order("0042", "2026-03-14", 99, ("tea", 2), ("gold", 9)),
    "003": order("=B3", "2026-12-25", 8),
}


def reader(answers):
    """A model that gives these answers, and the last of them for any other text."""

    def reply(request):
        said = [message["content"] for message in request.json["messages"] if message["role"] == "user"][-1]
        name = next((name for name, text in TEXTS.items() if text in said), "003")
        return Reply(json.dumps(answers[name]), logprobs=[])

    return reply


def write_job(texts=TEXTS, schema=SCHEMA):
    Path("schema.json").write_text(json.dumps(schema))
    Path("in.jsonl").write_text("".join(json.dumps({"id": name, "text": text}) + "\n" for name, text in texts.items()))


def read_rows(name="values.csv"):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(rows, name="values.csv", delimiter=","):
    with open(name, "w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, dict.fromkeys(name for row in rows for name in row), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
