"""Fuzz the guard with atheris: `python -m tests.guard.fuzz -max_total_time=600 [CORPUS_FOLDER]`.

Only a JsonrailError may come out, the cuts must not matter, and valid JSON must come through unchanged.
"""

import json
import sys
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from jsonrail import Choice, Grammar, Guard, Limits, Regex, Runaway, Tag, Tagged
from jsonrail_schema import JsonrailError, simplify
from tests.guard.feeding import COUNT, INTEGER, STRING, TEXT, array, pieces, run
from tests.support.cases import MORE_REPLIES, REPLIES


class Tree(BaseModel):
    text: Literal["a", "ab"] | Decimal | None = None
    count: int = 0
    trees: list["Tree"] = []


MIXED = {
    "anyOf": [
        array({"$ref": "#"}, uniqueItems=True, maxItems=3),
        {"type": "object", "additionalProperties": {"$ref": "#"}, "propertyNames": {"maxLength": 5}},
        {"type": "string", "pattern": "^[a-z]*$"},
        {"enum": [1, None, "A\\n"]},
    ]
}
OUTPUTS = [
    *((output, None) for output in ({}, TEXT, COUNT, array(INTEGER), STRING, INTEGER, MIXED, Tree)),
    *((output, None) for output in (Regex(r"[a-z]+( \d+)*"), Choice("a", "a b"), Regex(r"(?!b)\w+"))),
    (Grammar('root ::= "(" root* ")" [ \\n]*', "gbnf"), None),
    (Tagged(Tag("<a>", COUNT, "</a>"), Tag("<ab>", {}, "\n"), triggers=["<a"]), None),
    (MIXED, simplify(MIXED, "openai")),
]
FRAGMENTS = [
    *"{}[]\"\"'',: \n\\#<.-1aé„+",
    *('{"count": 1}', '{"text": "', '"}', "[1, 2]", '", "', "```json\n", "```", "<think>", "</think>", "//", "/*"),
    *("Answer: ", " is ", "True", "null", "\\n", "\\u00e9", "\\pi", "\\x41", "C:\\Users", "<a>", "</a>"),
    *"“”，：()",
    *('"""', "{{", "}}", "◁think▷", "◁/think▷", "<|channel|>final", "<|message|>", "assistantfinal", "\\_"),
    *(" " * 7, "no " * 9),
]
TIGHT = Limits(whitespace=6, digits=8, number_length=12, repetition=24, depth=4, size=150)


def check(data):
    """The first two bytes pick the output, the options and the cuts."""
    if len(data) < 2:
        return
    (output, plan), flags, body = OUTPUTS[data[0] % len(OUTPUTS)], data[1], data[2:]
    options = {"repair": bool(flags & 3), "limits": TIGHT if flags & 4 else None, "plan": plan}
    whole, cut = run(output, [body], **options), run(output, pieces(body, 1 + (flags >> 3) % 7), **options)
    assert whole == cut, (whole, cut)

    guard, last = Guard(output, **options), (0, "None")
    try:
        for part in pieces(body, 5):
            guard.feed(part)
            now = guard.revision, repr(guard.snapshot())
            assert now[0] > last[0] or now[1] == last[1], "the snapshot changed without a revision"
            last = now
            guard.snapshot(exact=True)
    except JsonrailError:
        pass

    if output == {}:
        try:
            expected = json.loads(body.decode())
            json.dumps(expected, ensure_ascii=False, allow_nan=False).encode()
        except (ValueError, RecursionError):
            assert options["repair"] or whole.error or flags & 4 or len(body) > 64 or b"\xef\xbb\xbf" in body
            return
        if whole.error:
            assert isinstance(whole.error, Runaway) or b'":' in b"".join(body.split()), whole.error
        else:
            assert (whole.value, whole.repairs) == (expected, ())


def seeds():
    texts = [case["text"][:200] for case in REPLIES + MORE_REPLIES]
    texts += ["<a>{'count': None}</a> <ab>[1]\n", "abc 12\n", "(()) ", '{"trees": [{"text": 1.50}], /**/ count: "3"}']
    for text in texts:
        for index in range(len(OUTPUTS)):
            yield bytes([index, 1 + 8 * index]) + text.encode()


def main():
    import tempfile
    from pathlib import Path

    import atheris

    for name, module in list(sys.modules.items()):
        if name.startswith("jsonrail._guard."):
            for found in vars(module).values():
                for function in vars(found).values() if isinstance(found, type) else (found,):
                    if getattr(function, "__module__", None) == name and hasattr(function, "__code__"):
                        atheris.instrument_func(function)
    with tempfile.TemporaryDirectory() as folder:
        for index, seed in enumerate(seeds()):
            Path(folder, str(index)).write_bytes(seed)
        words = Path(folder, "words")
        words.write_text("".join(f""""\\x{word.encode().hex(" ")}"\n""".replace(" ", "\\x") for word in FRAGMENTS))
        atheris.Setup([*sys.argv, folder, "-max_len=300", f"-dict={words}"], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
