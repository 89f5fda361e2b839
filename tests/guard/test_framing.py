"""Finding the answer among prose, fences and reasoning."""

import pytest

from jsonrail import Guard, InvalidOutput, Restart, Truncated, ValueDone
from tests.guard.feeding import COUNT, INTEGER, STRING, TEXT, array, error, obj, outcome, value

NUMBERS = array(INTEGER)
OPTIONAL = {"type": "object", "properties": {"count": INTEGER}}
MOOD = {"enum": ["happy", "sad"]}


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"count": 4}\n```',
        '```JSON\r\n{"count": 4}\r\n```\r\n',
        '```\n{"count": 4}\n```',
        '```json{"count": 4}```',
        '``` json\n{"count": 4}',
        '````json\n{"count": 4}\n````',
        '~~~json\n{"count": 4}\n~~~',
        '```python\n{"count": 4}\n```',
        '```python\nd = {"count": 0}\n```\nResult:\n```json\n{"count": 4}\n```',
        '```json\n{"count": 4}\n```\nUse it so:\n```js\nf({"count": 1})\n```',
        'The answer is `{"count": 4}`.',
        'The answer is "{"count": 4}".',
        'json\n{"count": 4}',
        '<answer>{"count": 4}</answer>',
        '"Sure," I say: {"count": 4}',
        '1. Count them.\n2. Answer: {"count": 4}',
        '[Answer] {"count": 4}',
        'As [1] and [2, 3] show (see [the docs](x)), {"count": 4} [4].',
        'Fill in {name} and use { to open: {"count": 4}',
        'In [0, 1) there are none, so {"count": 4}',
        'The format is {"count": <number>}. So: {"count": 4}',
        '{"count": 4} follows the format {"count": <number>}',
        'Not {"count": "four"} but {"count": 4}',
        '- [ ] todo\n- [x] done\n{"count": 4}',
        '{"count": 4}}',
        '{"count": 4} Hope that "helps"',
        '{"count": 4}\n{"count": 4.0}',
        '{"count": 4}\n{"count": 4}\n{"cou',
        '// the result\n{"count": 4}',
        '<think></think>{"count": 4}',
        '<thinking>{"count": 3}</thinking>\n```json\n{"count": 4}\n```',
        '[THINK]{"count": 3}[/THINK]{"count": 4}',
        'Maybe {"count": 3}. Or {"count": 5}? No.</think>\n\n{"count": 4}',
        '{"count": 3} is my draft.</think>{"count": 4}',
        'It starts {"count and then a number.</think>{"count": 4}',
        'A draft: {"count": [1, </think>{"count": 4}',
        'A draft: {"count": "x" oops ["</think>{"count": 4}',
        '{"count": 4}<think>or {"count": 5}?</think>',
        '<scratchpad>{"count": 3}</scratchpad>{"count": 4}',
        '<|channel|>analysis<|message|>{"count": 3}<|end|><|start|>assistant<|channel|>final<|message|>{"count": 4}',
        'Here is the JSON for "apples": {"count": 4}',
        'So {"count": 4}, without ```json fences.',
        'Of the students\': {"count": 4}',
        '{"count": 4}\n```c\nif (x) {\n a = "}";\n}\n```',
        'For "apples":\n{"count": 4}',
        'Open with "{" and close with "}": {"count": 4}',
        'I see [5 items, roughly.\n{"count": 4}',
        'The set {1, 2} and \\frac{8}{2}: \\boxed{"count": 4}',
        'Given\n{"id": 7}\nit is {"count": 4}',
        'It is {"count": 4}, in the form\n{"count": int}',
    ],
)
def test_the_answer_is_found(text):
    found = outcome(COUNT, text)
    assert found.value == {"count": 4}, found.error
    assert found.repairs
    assert found.events == [ValueDone("/count", 4), ValueDone("", {"count": 4})]
    assert error(COUNT, text, repair=False)


@pytest.mark.parametrize(
    ("schema", "text", "meant"),
    [
        (NUMBERS, "According to [1], the primes are [2, 3, 5] (see [12]).", [2, 3, 5]),
        (NUMBERS, "[2, 3]\n\n[1] Smith, 2020\n[2]: https://x.org", [2, 3]),
        (NUMBERS, "The answer: [7]", [7]),
        (NUMBERS, "Sure.\n```json\n[7]\n```", [7]),
        (NUMBERS, "An int[] with a[0, 1] set: [7, 8]", [7, 8]),
        (NUMBERS, "Nothing matches, so the answer is [].", []),
        (NUMBERS, "Not [] but [1, 2]", [1, 2]),
        (array(STRING), 'See [1]. ["a", "b"] and [2, 3].', ["a", "b"]),
        (OPTIONAL, 'Use {} for none. {"count": 1}', {"count": 1}),
        (OPTIONAL, 'For {"type": "object", "properties": {"count": {"type": "integer"}}}: {"count": 1}', {"count": 1}),
        (TEXT, 'Hm {"text": "abc</think>{"text": "x"}', {"text": "x"}),
        (OPTIONAL, 'Given {"id": 7}, it is {"count": 1}', {"count": 1}),
        (NUMBERS, "[Answer]: [1, 2]", [1, 2]),
        (NUMBERS, "[THINK][3, 4][/THINK][1, 2]", [1, 2]),
        (array(COUNT), '[TOOL_CALLS][{"count": 4}]', [{"count": 4}]),
        (NUMBERS, "The only one is [7].", [7]),
        (INTEGER, "The answer is 42.", 42),
        (INTEGER, "42", 42),
        (INTEGER, " -42\n", -42),
        (INTEGER, "42.", 42),
        (INTEGER, "42<|im_end|>", 42),
        (INTEGER, "```json\n42\n```", 42),
        (INTEGER, "<think>41?</think>42", 42),
        (INTEGER, "1. Add 40 and 2.\n2. Check.\nAnswer: 42", 42),
        (INTEGER, "42\n\nThat is 6 times 7.", 42),
        ({"type": "number"}, "Result:\n1.5e3\n", 1500.0),
        ({"type": "boolean"}, "True", True),
        ({"type": "boolean"}, "the answer:\nfalse", False),
        ({"type": "null"}, "null", None),
        (MOOD, 'The mood is: "sad"', "sad"),
        (MOOD, "'sad'", "sad"),
        (STRING, '"He said "hi" to me"', 'He said "hi" to me'),
        (STRING, '""', ""),
        (STRING, '"a "', "a "),
    ],
)
def test_arrays_and_scalars_at_the_root(schema, text, meant):
    assert value(schema, text) == meant


@pytest.mark.parametrize(
    ("schema", "text", "keyword"),
    [
        (COUNT, " \n", "json"),
        (COUNT, "```json\n```", "json"),
        (COUNT, '<think>{"count": 3}</think>', "json"),
        (COUNT, 'So {"count": 3}</think>I cannot say.', "json"),
        (COUNT, '{"count": 3}\nSorry: {"count": 4}', "ambiguous"),
        (COUNT, '```json\n{"count": 3}\n```\nOr:\n```json\n{"count": 4}\n```', "ambiguous"),
        (COUNT, '{"count": 3} Correction: {"count": "four"}', "type"),
        (COUNT, 'Here [1] it is: {"count": "four"}', "type"),
        (COUNT, '[{"count": 3}]', "type"),
        (OPTIONAL, "I would write {} if I knew.", "json"),
        (NUMBERS, "As shown in [1], I cannot tell [2].", "json"),
        (INTEGER, "3 or 4", "json"),
        (INTEGER, "1,000", "json"),
        (INTEGER, "It is about 42, I think", "json"),
        (INTEGER, "3\n4", "ambiguous"),
        (STRING, '"Jaws" is a film', "json"),
        ({"type": "boolean"}, "true or false", "json"),
    ],
)
def test_no_answer_or_an_unclear_one(schema, text, keyword):
    found = error(schema, text)
    assert (type(found), found.keyword) == (InvalidOutput, keyword)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (COUNT, 'Here: {"items": [{"count": 1}, '),
        (COUNT, 'Here: {"result": {"count": 1}}'),
        (COUNT, 'Here: [{"count": 1}'),
        (COUNT, 'Here: {"a": oops, "b": {"count": 1}}'),
        (COUNT, 'Here: {"a": "}", "b": {"count": 1}'),
        (COUNT, "Here: {'a': '}', 'b': {'count': 1}"),
        (COUNT, 'Here: {1: {"count": 1}'),
        (COUNT, 'Here: [..., {"count": 1}, '),
        (COUNT, 'Here: {..., "b": {"count": 1}'),
        (COUNT, 'Here: "name": "x", "inner": {"count": 1}}'),
        (NUMBERS, "Here: [[1, 2], [3"),
        (NUMBERS, "[NaN, [1, 2]]"),
        (NUMBERS, 'Here: {"a": [1, 2], "b": '),
        (INTEGER, 'Here: {"a": x,\n"b": 1\n'),
    ],
)
def test_part_of_a_broken_document_is_never_the_answer(schema, text):
    assert error(schema, text)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (COUNT, 'Format: {"count": 0}\nAnswer: {"count": 4,,}'),
        (COUNT, 'Format: {"count": 0}\nAnswer: {"count": NaN}'),
        (COUNT, 'Format: {"count": 0}\nAnswer: {"count": 4, "why": "x"}'),
        (COUNT, 'Format: {"count": 0}\n```json\n{"result": {"count": 4}}\n```'),
        (COUNT, 'Format: {"count": 0}\n```json\n[{"count": 4}]\n```'),
        (COUNT, 'Format: {"count": 0}\n```json\n{"cou'),
        (COUNT, 'Format: {"count": 0}\n```json\n'),
        (COUNT, 'Format: {"count": 0}\n```json\n' + " " * 70),
        (COUNT, 'Sure:\n```json\n{"count": 4, "why": "x"}\n```\nWith none it would be {"count": 0}.'),
        (OPTIONAL, 'Given {"id": 7}, it is {"count": "four"}'),
        (OPTIONAL, 'Empty is:\n{}\nAnswer: {"count": 4 4}'),
        (OPTIONAL, "{'count': 4}, 'name': 'x'"),
        (NUMBERS, "Sorting [3, 1, 2] gives [1, 2, 3.5]"),
        (NUMBERS, "Sorting [3, 1, 2] gives ["),
        (NUMBERS, "Of [3, 1, 2] the largest is [3]."),
        (NUMBERS, "Of [3, 1, 2], those over 5 are []."),
        (NUMBERS, "[1, 2], 3, 4"),
        (array(COUNT), '[{"count": 1}],\n {"count": 2}'),
        (INTEGER, "Step 1: 40\nStep 2: add two, giving 42"),
        (INTEGER, "3 < 5, so five"),
        (STRING, 'He wrote: "hello"\nwhich means hi'),
    ],
)
def test_an_example_an_input_or_a_step_does_not_stand_in_for_the_answer(schema, text):
    assert error(schema, text)


@pytest.mark.parametrize(
    "text", ['Here: {"count": 4', '{"count": 3}\nNo: {"count": 4', 'Well <think>{"count": 3}', "```json\n{\n```"]
)
def test_a_cut_off_candidate_is_truncated(text):
    assert type(error(COUNT, text)) is Truncated


@pytest.mark.parametrize("lead", ["", "\n ", "```json\n", "<think>x</think>\n", "x</think>"])
def test_a_leading_document_is_judged_as_it_comes(lead):
    with pytest.raises(InvalidOutput):
        Guard(COUNT).feed(lead + '{"count": "')
    guard = Guard(COUNT)
    guard.feed(lead + '{"count": 1}')
    assert (guard.complete, guard.tentative) == (True, False)


def test_after_prose_a_document_is_a_candidate():
    guard = Guard(obj(a=INTEGER, b=INTEGER))
    guard.feed('Try {"a": 1, ')
    assert (guard.snapshot(), guard.tentative) == ({"a": 1}, True)
    assert [type(event) for event in guard.feed('"b": "')] == [Restart]
    assert guard.snapshot() is None
    guard.feed('x"} or {"a": 2, "b": 3}')
    assert not guard.complete
    assert guard.finish() == {"a": 2, "b": 3}


def test_a_citation_makes_no_events():
    assert Guard(NUMBERS).feed("See [1] and:\n[2] Smith\n") == []


def test_thinking():
    guard = Guard(COUNT)
    assert guard.feed('<think>{"count": 1}</thi') == []
    assert guard.thinking
    guard.feed("nk>")
    assert not guard.thinking


def test_framing_repairs_say_where():
    repairs = outcome(COUNT, '<think>a</think>So:\n```json\n{"count": 1}\n``` Bye now').repairs
    assert [(r.kind, r.offset) for r in repairs] == [("think", 0), ("prose", 16), ("fence", 20), ("prose", 45)]
