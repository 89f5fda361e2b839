"""Model-written replies that repeat themselves: ordinary data that must pass, and loops that must end."""

import json

from jsonrail import Regex, Tag, Tagged
from tests.guard.feeding import COUNT, INTEGER, STRING, TEXT, array, obj

LINE = obj(description=STRING, quantity=INTEGER, price={"type": "number"}, category=STRING)
WATER = {"description": "Mineral water 1.5L", "quantity": 1, "price": 0.89, "category": "beverages"}
LABEL = {"enum": ["positive", "negative"]}
MATRIX = array(array(INTEGER))
ANY_TEXT = Regex(r"[\s\S]+")
TAGGED = Tagged(Tag("<a>", COUNT, "</a>"))

ASK = "List each line with its description, quantity, price and category, such as beverages.\n"
NUMBERED_RECEIPT = ASK + "".join(f"{n}. MINERAL WATER 1,5L   1 x 0,89\n" for n in range(50))
#: It has the water once, beside hundreds of other lines with the same quantity.
LONG_RECEIPT = ASK + "Mineral water 1.5L 1 0.89\n" + "".join(f"Article {n} of the day 1 {n}.20\n" for n in range(400))
ROW = "| north | 0 | 0 | none |\n"


def _text(text):
    return json.dumps({"text": text})


#: By name: the output, the reply and the prompt.
DATA = {
    "ten equal lines": (array(LINE), json.dumps([WATER] * 10), ""),
    "ten indented lines": (obj(lines=array(LINE)), json.dumps({"lines": [WATER] * 10}, indent=4), ""),
    "bounded lines": (array(LINE, maxItems=100), json.dumps([WATER] * 100), ""),
    "numbered lines": (array(LINE), json.dumps([WATER] * 50, indent=2), NUMBERED_RECEIPT),
    "lines in one sentence": (array(LINE), json.dumps([WATER] * 50), "mineral water 1.5l for $0.89, " * 50),
    "translated lines": (array(LINE), json.dumps([WATER] * 50), "Eau minérale, grande\n" * 50),
    "escaped Chinese lines": (array(TEXT), json.dumps([{"text": "矿泉水"}] * 90), "矿泉水两元，" * 90),
    "a draft in reasoning": (COUNT, f'<think>{json.dumps([WATER] * 50)}</think>{{"count": 50}}', NUMBERED_RECEIPT),
    "a year of zeros": (array(INTEGER), json.dumps([0] * 365), ""),
    "zeros from the prompt": (array({"type": "number"}), json.dumps([0.0] * 900), "0 " * 900),
    "a small matrix": (MATRIX, json.dumps([[0] * 20] * 20), ""),
    "a square matrix": (MATRIX, json.dumps([[0] * 50] * 50), ""),
    "an indented matrix": (MATRIX, json.dumps([[0] * 30] * 30, indent=2), ""),
    "400 indented zeros": (array(INTEGER), json.dumps([0] * 400, indent=4), ""),
    "400 zeros with fractions": (array({"type": "number"}), json.dumps([0.0] * 400), ""),
    "a tall matrix of 400 zeros": (MATRIX, json.dumps([[0] * 4] * 100, indent=2), ""),
    "a column of 400 zeros": (MATRIX, json.dumps([[0]] * 400), ""),
    "bounded base64": (obj(text={"type": "string", "maxLength": 40_000}), _text("A" * 40_000), ""),
    "a matrix of flags": (array(array({"type": "boolean"})), json.dumps([[False] * 30] * 30), ""),
    "an empty board": (array(array(STRING)), json.dumps([["."] * 25] * 25), ""),
    "a matrix of nulls": (array(array({})), json.dumps([[None] * 20] * 20, indent=1), ""),
    "a bounded matrix": (array(array(INTEGER), maxItems=300), json.dumps([[0] * 8] * 300), ""),
    "a matrix from the prompt": (MATRIX, json.dumps([[0] * 8] * 200), "0 0 0 0 0 0 0 0; " * 200),
    "a hundred labels": (array(LABEL), json.dumps(["positive"] * 100), ""),
    "bounded labels": (array(LABEL, maxItems=1000), json.dumps(["positive"] * 1000), ""),
    "bounded strings": (array(STRING, maxItems=200), json.dumps(["not given"] * 200), ""),
    "strings from the prompt": (array(STRING), json.dumps(["New York"] * 120), "new york / " * 120),
    "flags": (array({"type": "boolean"}), json.dumps([False] * 200), ""),
    "a file of zeros": (TEXT, _text("0,0,0,0,0,0,0,0\n" * 50), ""),
    "a script": (TEXT, _text('print("hello")\n' * 80), ""),
    "a table": (TEXT, _text(ROW * 60), ""),
    "a table from the prompt": (TEXT, _text(ROW * 300), "north\t0\t0\tnone\n" * 300),
    "rulers": (TEXT, _text(f"{'=' * 120}\nTotal\n{'-' * 500}"), ""),
    "a ruler from the prompt": (TEXT, _text("-" * 2000), "Copy this: " + "-" * 2000),
    "a bounded string": (obj(text={"type": "string", "maxLength": 2000}), _text("la " * 600), ""),
    "equal tagged spans": (TAGGED, '<a>{"count": 1}</a>' * 60, ""),
    "a counted text": (Regex("(?:(?:la ){300}!){5}"), ("la " * 300 + "!") * 5, ""),
    "a text within its count": (Regex("[a-z ]{1,5000}"), "la " * 1600, ""),
    "a table as text": (ANY_TEXT, ROW * 60, ""),
    "a table beside a tag": (TAGGED, ROW * 60 + '<a>{"count": 60}</a>', ""),
}

#: By name: the output, how the reply starts, what it then repeats for ever, and the prompt.
LOOPS = {
    "a line": (array(LINE), "[", json.dumps(WATER) + ", ", ""),
    "a line that the prompt has once": (array(LINE), "[", json.dumps(WATER) + ", ", LONG_RECEIPT),
    "a line that the prompt lacks": (array(TEXT), "[", '{"text": "1"},\n  ', "Article 1"),
    "a line under a far bound": (array(LINE, maxItems=10**6), "[", json.dumps(WATER) + ", ", ""),
    "two lines in turn": (array(TEXT), "[", '{"text": "left"}, {"text": "right"}, ', LONG_RECEIPT),
    "a tag": (array(STRING), "[", '"soil",\n  ', LONG_RECEIPT),
    "a label": (array(LABEL), "[", '"positive", ', LONG_RECEIPT),
    "a zero": (array(INTEGER), "[", "0, ", LONG_RECEIPT),
    "a zero under a far bound": (array(INTEGER, maxItems=10**6), "[", "0, ", ""),
    "a word without a space": (TEXT, '{"text": "', "Hello", ""),
    "a word on each line": (TEXT, '{"text": "', "Done\\n", ""),
    "a step of a path": (TEXT, '{"text": "https://example.com', "/Page", ""),
    "text after a count": (Regex(r"\d{10}.*"), "0123456789", " and so on", ""),
    "line breaks after a count": (Regex(r"\d{10}[\s\S]*"), "0123456789", "\n", ""),
    "text under a far count": (Regex(".{1,100000}"), "", "and so on ", ""),
    "a row": (MATRIX, "[", "[0, 0, 0, 0], ", ""),
    "a wide row": (MATRIX, "[", json.dumps([0] * 130) + ", ", ""),
    "a common word": (TEXT, '{"text": "', "the ", LONG_RECEIPT),
    "a sentence": (TEXT, '{"text": "', "It is the article of the day. ", LONG_RECEIPT),
    "a sentence on each line": (TEXT, '{"text": "', "I am sorry.\\n", LONG_RECEIPT),
    "a sentence under a far bound": ({"type": "string", "maxLength": 10**6}, '"', "I am sorry. ", ""),
    "blank lines": (TEXT, '{"text": "', "\\n\\n ", LONG_RECEIPT),
    "reasoning": (COUNT, "<think>", "Wait, let me count again.\n\n", LONG_RECEIPT),
    "text": (ANY_TEXT, "", "and so on\n", ""),
    "spaces in text": (ANY_TEXT, "Total", " ", ""),
    "line breaks after a tag": (TAGGED, '<a>{"count": 1}</a>', "\n", ""),
    "a tagged span": (TAGGED, "", '<a>{"count": 1}</a>\n', ""),
}
