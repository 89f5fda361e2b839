"""Near-JSON gives what the model meant, with the repair reported, or an error. Never another value."""

import pytest

from jsonrail import Guard, InvalidOutput, Repair, TextReplaced, Truncated
from tests.guard.feeding import INTEGER, STRING, TEXT, array, error, obj, outcome, value
from tests.support.cases import QUOTES

QUOTED = [
    *QUOTES,
    '"Hello" he said',
    'He said "hi"',
    '"whole"',
    'a 27" screen and a 32" one',
    'the screen is 27"',
    'size 27", black',
    "he is 5'11\" tall",
    '27"x40" poster',
    'a (27") monitor',
    'Options: "a", "b", and "c"',
    'The note said "warning": do not enter',
    'He typed "end"} and left',
    'close with "}" please',
    'a list ends in "]", always',
    'print("hi")',
    'print("a", "b")',
    'f"hello {name}" is a template',
    '<a href="https://x.org/a">link</a>',
    'the colour "#fff" is white',
    'comments start with "//" here',
    'use {"a": "x", "b": 2} as input',
    'the list ["a", "b"] is short',
    'an empty string "" is falsy',
    'a lone " mark',
    'He said hello" and left',
    '他说"你好"了',
    'She said "wait..." and "go!"',
    'He said "she said "no" twice" today',
    'first "line"\nsecond "line"',
    'It costs "$5" or "-1"',
    'a 12"/30cm shelf',
    '"#1" fan',
    '"/usr/bin" is a path',
    'He said " hello", then left',
    'Er sagte „ja", „nein" und „gut".',
    '“Hello", he said',
    'ארה"ב היא מדינה',
    '他说："《红楼梦》"很好',
    'print(f"{x}", end="")',
    'print("a", sep=" ")',
    's.replace(" ", "_")',
    "40°26'46\"N 79°58'56\"W",
]


@pytest.mark.parametrize("text", QUOTED)
@pytest.mark.parametrize(
    ("schema", "frame", "wrap"),
    [
        (TEXT, '{"text": "%s"}', lambda text: {"text": text}),
        (obj(text=STRING, n=INTEGER), '{\n  "text": "%s",\n  "n": 1\n}', lambda text: {"text": text, "n": 1}),
        (array(STRING), '["%s", "next"]', lambda text: [text, "next"]),
    ],
    ids=["last", "first", "item"],
)
def test_unescaped_quotes_are_text(text, schema, frame, wrap):
    found = outcome(schema, frame % text)
    assert found.value == wrap(text), found.error
    assert "quote" in [repair.kind for repair in found.repairs]


def test_quotes_that_make_valid_json_are_left_alone():
    assert value(TEXT, '{"text": "split on "," first"}') == {"text": 'split on "," first'}
    assert value(array(STRING), '["split on "," first"]') == ["split on ", " first"]


@pytest.mark.parametrize(
    ("raw", "meant"),
    [
        (r"C:\Users\me\new folder\todo.txt", None),
        (r"C:\new\tables\Data.csv", None),
        (r"C:\temp\users\bob", None),
        (r"C:\Program Files (x86)\tools\bin", None),
        (r"C:\Users\me" + "\\", None),
        (r"\\server\share\reports\new", None),
        (r"%APPDATA%\npm\node_modules\.bin", None),
        (r"..\src\test\Main.java", None),
        (r"src\new\Main.java", None),
        (r"Saved to D:\Work\notes\b2\t", None),
        (r"C:\\Users\me", r"C:\Users\me"),
        (r"Done.\nSee C:\Users\new", "Done.\nSee C:\\Users\\new"),
        (r"C:\Users\a.txt\nD:\Work\b.txt", "C:\\Users\\a.txt\nD:\\Work\\b.txt"),
        (r"\frac{1}{2} \cdot \beta", None),
        (r"\alpha + \beta \times \theta \neq \rho", None),
        (r"\left( \nabla f \right) \to \text{min}", None),
        (r"$\tan x \approx \nu$", None),
        (r"\begin{cases} a \\ \sqrt{b} \end{cases}", None),
        (r"\\frac{1}{2} \cdot x", r"\frac{1}{2} \cdot x"),
        (r"Area: \(\pi r^2\)\nNext step", "Area: \\(\\pi r^2\\)\nNext step"),
        (r"First\nthen \(x\)\n\nwhere x is \"small\"", 'First\nthen \\(x\\)\n\nwhere x is "small"'),
        (r"caf\u00e9 \(x\) \ud83d\ude80", "café \\(x\\) 🚀"),
        (r"^\d{3}-\w+\.\s\b$", None),
        (r"it\'s fine\nnext", "it's fine\nnext"),
        (r"50\% of \$10", None),
        (r"C:\temp\file.txt and D:\Data", None),
        (r"C:\Users\john.doe\temp", None),
        (r"\\?\C:\new\x", None),
        (r"$env:USERPROFILE\notes\Data", None),
        (r"C:\Users\Jos\u00e9", r"C:\Users\José"),
        (r"See C:\Users\me\n- item", "See C:\\Users\\me\n- item"),
        (r"\begin{pmatrix}1&2\\3&4\end{pmatrix} \cdot x", None),
        (r"\\begin{x} a \\\\ b \cdot", r"\begin{x} a \\ b \cdot"),
        (r"A \cup B \nsubset C", None),
        (r"x\cdot y\nthen z", "x\\cdot y\nthen z"),
        (r"Thus\n\alpha = 1", "Thus\n\\alpha = 1"),
        (r"f:\mathbb{R}\to\mathbb{R}\nand so", "f:\\mathbb{R}\\to\\mathbb{R}\nand so"),
        (r"\(x\)\ni = 3\n\tdone", "\\(x\\)\ni = 3\n\tdone"),
        (r"file\_name\nis here", "file\\_name\nis here"),
    ],
)
@pytest.mark.parametrize("frame", ['{"text": "%s"}', '{"text": "%s", "n": 1}'])
def test_bare_backslashes(raw, meant, frame):
    found = outcome({}, frame % raw)
    assert not found.error
    assert found.value["text"] == (meant or raw)
    assert [repair.kind for repair in found.repairs] == ["backslash"]


def test_bare_backslashes_in_one_string_tell_how_to_read_the_next():
    assert value({}, r'["\sqrt{2}", "\frac{1}{2}", "a\nb"]') == [r"\sqrt{2}", r"\frac{1}{2}", "a\nb"]
    assert value({}, r'["C:\Users", "C:\temp\new"]') == [r"C:\Users", r"C:\temp\new"]


def test_valid_escapes_alone_are_never_reread():
    assert outcome({}, r'["\frac", "C:\new"]').value == ["\frac", "C:\new"]


def test_a_string_read_anew_is_announced():
    guard = Guard(TEXT)
    guard.feed(r'{"text": "\frac12 ')
    assert guard.snapshot() == {"text": "\frac12 "}
    assert TextReplaced("/text", r"\frac12 ") in guard.feed(r"\pi r")
    assert guard.snapshot() == {"text": r"\frac12 \pi r"}


@pytest.mark.parametrize(
    ("text", "meant", "kinds"),
    [
        ("{'a': 'x', 'b': ['y']}", {"a": "x", "b": ["y"]}, {"single_quotes"}),
        ("{'a': 'say \"hi\"'}", {"a": 'say "hi"'}, {"single_quotes"}),
        (r"{'a': 'it\'s'}", {"a": "it's"}, {"single_quotes"}),
        ("{'a': 'it's the dogs' bowl', 'b': ''}", {"a": "it's the dogs' bowl", "b": ""}, {"single_quotes", "quote"}),
        (r"['\xa0\U0001f680', '\\x41']", ["\xa0🚀", "\\x41"], {"single_quotes"}),
        ("['the '90s', 'the '80s']", ["the '90s", "the '80s"], {"single_quotes", "quote"}),
        ('{"a": True, "b": [False, None]}', {"a": True, "b": [False, None]}, {"python_literal"}),
        ('{"a": "True or None", "b": None}', {"a": "True or None", "b": None}, {"python_literal"}),
        ('{a: 1, _b-c : "2", größe: 3}', {"a": 1, "_b-c": "2", "größe": 3}, {"unquoted_key"}),
        ('{a: "x1", b: "y "}', {"a": "x1", "b": "y "}, {"unquoted_key"}),
        ('{/* "a": 0, **/ "a": /**/ 1 // }\n}', {"a": 1}, {"comment"}),
        ('{"a": "x" // it\'s "y"\r\n, "b": "1" /* z */}', {"a": "x", "b": "1"}, {"comment"}),
        ('{"a": 1,  # one\n "b": "/* kept */"}', {"a": 1, "b": "/* kept */"}, {"comment"}),
        ('{"a": [1, 2,], "b": "x ",\n}', {"a": [1, 2], "b": "x "}, {"trailing_comma"}),
        ('{"a": "x\r\ny\x00"}', {"a": "x\r\ny\x00"}, {"control_character"}),
        ('\ufeff{\r\n"a": 1\r\n}\r\n', {"a": 1}, set()),
    ],
)
def test_other_repairs(text, meant, kinds):
    found = outcome({}, text)
    assert found.value == meant, found.error
    assert {repair.kind for repair in found.repairs} == kinds
    if kinds:
        assert error({}, text, repair=False).keyword == "syntax"


def test_a_repair_says_where():
    assert outcome({}, '{"a": [None, "x\ny\nz",]}').repairs == (
        Repair("python_literal", 7, "/a/0"),
        Repair("control_character", 15, "/a/1"),
        Repair("trailing_comma", 20, "/a"),
    )


@pytest.mark.parametrize(
    "text",
    [
        '{"a": "x" "b": "y"}',
        '{"a": "x"; "b": "y"}',
        '{"a": "x, "b": "y"}',
        '{"a": "x, "b": " y"}',
        '{"a": "x,\n "b": 1, "c": "y"}',
        '{"a": "He said "hi", "b": "say "x"}',
        '{"a": "He said "hello"}',
        '{"a": "b": "c"}',
        '{"a": "x" b: "y"}',
        '["a" "b"]',
        '["a""b"]',
        '["a" or "b"]',
        '["1" "2"]',
        '["a, "b"]',
        '["a, "b, "c"]',
        '["6", "big" nails"]',
        '{"a": "yes"/"no"}',
        '["好"、"坏"]',
        '["1", etc, " 9"]',
        '{"a": "said "hello "there", "b": 5}',
        '["say "hi", "say "bye"]',
        '["a”, "b", "c”, "d"]',
        '{"a": "say {x} "hi",\n "b": "say "yo""}',
        '{\n"a": "a 27" #1 seller"\n}',
        '{"a": "x " + name + " y"}',
        r'{"a": "C:\Users\u1234\x"}',
        r'{"a": "C:\dev\nLog\x"}',
        r'{"a": "In C:\Users it is\nthen gone"}',
        r'{"a": "CORP\nancy and CORP\john"}',
        r'{"a": "Use \n for a break and \d for a digit"}',
        r'{"a": "\sqrt{2} \\[2pt] x"}',
        r'{"a": "C:\temp\", "b": "x"}',
        r'["\frac{1}{2}", "\sqrt{2}"]',
        r'{"a": "\d+\t\w"}',
        r'{"a": "C:\Users\a.txt\nis the file"}',
        '{"a": {"b": 1}}, "c": 2}',
        '{"a": 1}, "c": 2',
        "[1, 2], 3]",
        '{"a": 1,, "b": 2}',
        "[,]",
        "[1,,2]",
        "[1, 2, ...]",
        '{"a": }',
        '{"a" 1}',
        '{"a": [1}',
        '{"a": 1,000}',
        '{"a": 007}',
        '{"a": 1.}',
        '{"a": .5}',
        '{"a": +1}',
        '{"a": 1/2}',
        '{"a": 0x1F}',
        '{"a": 12px}',
        '{"a": 1.2.3}',
        '{"a": NaN}',
        '{"a": Infinity}',
        '{"a": -Infinity}',
        '{"a": 1e999}',
        '{"a": 1e99999999999999999999999}',
        '{"a": undefined}',
        '{"a": yes}',
        '{"a": truely}',
        r'{"a": "\ud83d"}',
        r'{"a": "\ud83d\u0041"}',
        r'{"a": "\ude80"}',
        '{"a": "\ud83d x"}',
    ],
)
def test_what_is_unclear_or_not_json_is_an_error(text):
    assert type(error({}, text)) is InvalidOutput


@pytest.mark.parametrize(
    "text",
    [
        '{"a": "He said "hi" and", "b": [1, {"c": None}], /* x */ \'d\': -1.5e3, e: "\\u00e9\\ud83d\\ude80"}',
        r'{"p": "C:\Users\new\", "q": ["27" wide", "x "]}',
    ],
)
def test_no_prefix_of_a_reply_is_closed_up(text):
    assert value({}, text)
    for cut in range(1, len(text)):
        assert type(error({}, text[:cut])) is Truncated, text[:cut]


def test_well_formed_json_that_breaks_the_schema_is_not_reread_as_a_string():
    for text in ("x", "x ", "x1", ""):
        assert error(TEXT, f'{{"text": "{text}", "other": "y"}}').keyword == "additionalProperties"


def test_the_schema_settles_a_quote():
    assert value(obj(size={"enum": ['27"', '32"']}), '{"size": "27""}') == {"size": '27"'}
    assert error(obj(size={"enum": ["27"]}), '{"size": "27" wide"}').keyword == "syntax"


def test_surrogates_split_between_pieces_are_joined():
    assert value(TEXT, '{"text": "\ud83d\ude80"}') == {"text": "🚀"}


def test_bytes_that_are_not_utf8_are_an_error():
    with pytest.raises(InvalidOutput, match="UTF-8"):
        Guard(TEXT).feed(b'{"text": "caf\xe9 au lait"}')


def test_a_reply_cut_inside_a_character_is_truncated():
    guard = Guard(obj(text={"enum": ["café"]}))
    guard.feed('{"text": "café'.encode()[:-1])
    with pytest.raises(Truncated):
        guard.finish()
