"""The mask never bends a value that the model was sure of: the caller gets what the model meant, or an error."""

import json

import anyio
import pytest

from jsonrail import Client, InvalidOutput, Tag, Tagged, Tools
from jsonrail.backends import JsonSchema, Request
from jsonrail_schema._rewrite._formats import DATETIME_PATTERN, DECIMAL_PATTERN, TIME_PATTERN
from tests.local.driving import ask_now, record, steer
from tests.local.tiny import save_tiny


def matching(pattern):
    return {"type": "string", "pattern": pattern}


DATE = {"type": "string", "format": "date"}
TIME, DATETIME, DECIMAL = matching(TIME_PATTERN), matching(DATETIME_PATTERN), matching(DECIMAL_PATTERN)
NUMBER, INTEGER = {"type": "number"}, {"type": "integer"}
CURRENCY = {"enum": ["USD", "EUR"]}
OPTIONAL_CURRENCY = {"anyOf": [CURRENCY, {"type": "null"}]}
CITY = {"enum": ["New York", "Oslo"]}
#: The places that a value can have: first, last and alone. Each has a constraint and the text around the value.
PLACES = [
    (lambda schema: record(a=schema, b={"const": 1}), '{"a": ', ', "b": 1}'),
    (lambda schema: record(b={"const": 1}, a=schema), '{"b": 1, "a": ', "}"),
    (JsonSchema, "", ""),
]

MEANT = [
    (DATE, '"5 January 2026"', '"2026-01-05"'),
    (DATE, '"Jan 5th, 2026"', '"2026-01-05"'),
    (DATE, '"13/06/1987"', '"1987-06-13"'),
    (DATE, '"2026/1/5"', '"2026-01-05"'),
    (DATE, '"2026-01-05T09:30:00"', '"2026-01-05"'),
    ({"anyOf": [DATE, {"type": "null"}]}, '"N/A"', "null"),
    (TIME, '"9:30 pm"', '"21:30:00"'),
    (TIME, '"09:30:00 PM"', '"21:30:00"'),
    (TIME, '"noon"', '"12:00:00"'),
    (matching(r"^\d\d:\d\d$"), '"7 am"', '"07:00"'),
    (DATETIME, '"5 January 2026 at 2:15 pm"', '"2026-01-05T14:15:00"'),
    (DATETIME, '"2026-01-05 14:15"', '"2026-01-05T14:15:00"'),
    (DATETIME, '"2026-01-05"', '"2026-01-05T00:00:00"'),
    (NUMBER, "1,234.50", "1234.50"),
    (NUMBER, "1.234,50", "1234.50"),
    (NUMBER, "-12,5", "-12.5"),
    (NUMBER, "1,234", "1234"),
    (NUMBER, "1 234 567,89", "1234567.89"),
    (NUMBER, "9'927.34", "9927.34"),
    (INTEGER, "1,234,567", "1234567"),
    (INTEGER, "1.234.567", "1234567"),
    (INTEGER, "12.00", "12"),
    (NUMBER, "12. That is all", "12"),
    (INTEGER, "007", "7"),
    (INTEGER, "2 12oz cans", "2"),
    (DECIMAL, '"$1,234.50"', '"1234.50"'),
    (DECIMAL, '"1.234,50 €"', '"1234.50"'),
    (DECIMAL, '".5"', '"0.5"'),
    (DECIMAL, '"12.5%"', '"12.5"'),
    (matching(r"^\d{10}$"), '"(555) 123-4567"', '"5551234567"'),
    (matching(r"^\d{3}-\d{3}-\d{4}$"), '"5551234567"', '"555-123-4567"'),
    (matching(r"^[A-Z]{2}\d{3}$"), '"ab-123"', '"AB123"'),
    (CURRENCY, '"eur"', '"EUR"'),
    ({"enum": ["US", "UK"]}, '"U.S."', '"US"'),
    ({"enum": ["in_progress", "invalid"]}, '"In Progress"', '"in_progress"'),
]

NOT_ALLOWED = [
    (DATE, '"next Friday"', "format", '"next Friday" is not in the right format. Format: YYYY-MM-DD'),
    (DATE, '"N/A"', "format", "YYYY-MM-DD"),
    (DATE, '"2026-13-45"', "format", "YYYY-MM-DD"),
    (DATE, '"05/01/2026"', "format", 'could mean "2026-01-05" or "2026-05-01"'),
    (TIME, '"3:30"', "format", 'could mean "03:30:00" or "15:30:00"'),
    (NUMBER, "1.5 million", "format", "could mean 1.5 or 1500000"),
    (DECIMAL, '"5m"', "format", "could mean"),
    (DECIMAL, '"10-12"', "pattern", "plain decimal"),
    (INTEGER, "12.5", "type", "12.5 must be an integer"),
    (INTEGER, "3.142", "type", "must be an integer"),
    ({**INTEGER, "maximum": 100}, "150", "maximum", "150 must be at most 100"),
    ({**INTEGER, "minimum": 1, "maximum": 5}, "8", "maximum", "8 must be at most 5"),
    ({**INTEGER, "minimum": 100}, "12", "minimum", "12 must be at least 100"),
    ({**NUMBER, "minimum": 0}, "-4.5", "minimum", "-4.5 must be at least 0"),
    (matching(r"^\d{5}$"), '"123456"', "pattern", "123456"),
    (matching(r"^\d{5}$"), '"1234"', "pattern", "1234"),
    ({"type": "string", "maxLength": 12}, '"a sentence that goes on"', "maxLength", "at most 12"),
    ({"type": "string", "minLength": 12}, '"short"', "minLength", "at least 12"),
    (CITY, '"New Jersey"', "enum", '"New Jersey" must be one of'),
    (CURRENCY, '"GBP"', "enum", '"GBP" must be one of'),
    ({"enum": ["JavaScript", "Go"]}, '"Java"', "enum", '"Java" must be one of'),
    ({"enum": ["C", "Go"]}, '"C++"', "enum", '"C++" must be one of'),
    # These numbers are not in the prompt, as a sum would not be.
    ({**INTEGER, "maximum": 99}, "365", "maximum", "365 must be at most 99"),
    ({**INTEGER, "minimum": 1000}, "365", "minimum", "365 must be at least 1000"),
    ({**NUMBER, "exclusiveMaximum": 1}, "2.5", "exclusiveMaximum", "2.5 must be"),
    ({**INTEGER, "multipleOf": 10}, "365", "multipleOf", "365 must be a multiple of 10"),
    ({**INTEGER, "enum": [3, 36]}, "365", "enum", "365 must be one of"),
    ({"type": "array", "items": INTEGER, "maxItems": 2}, "[1, 2, 3]", "maxItems", "at most 2 items"),
    ({"type": "array", "items": CURRENCY, "maxItems": 1}, '["USD", "EUR"]', "maxItems", "at most 1 item."),
    ({"type": "array", "items": {"type": "boolean"}, "maxItems": 1}, "[true, true]", "maxItems", "at most 1 item."),
    ({"type": "array", "items": record(x="string").schema, "maxItems": 1}, '[{"x": "y"}, {}]', "maxItems", "at most"),
    ({"type": "array", "items": {"type": "string"}, "minItems": 2}, '["x"]', "minItems", "more than 1 item."),
    ({"type": "array", "items": INTEGER, "minItems": 2}, "[1\n]", "minItems", "more than 1 item."),
    ({"type": "array", "items": INTEGER, "minItems": 1}, "[]", "minItems", "more than 0 items"),
]


@pytest.fixture
def model(shared_bench):
    """Tell it the texts that the model can write. Of those that fit so far, each is 20 times as likely as the next."""
    vocabulary, runner, texts = shared_bench.vocabulary, shared_bench.engine.runner, []

    def wishes(prompt, reply):
        written = vocabulary.decode(reply)
        rests = [text[len(written) :] for text in texts if text.startswith(written)]
        tokens = [vocabulary.encode(rest)[0] if rest else min(vocabulary.end_tokens) for rest in rests]
        return list(dict.fromkeys(tokens)) or [min(vocabulary.end_tokens)]

    def writes(*new_texts):
        texts[:] = [text.encode() for text in new_texts]

    forward, shared_bench.script = runner.forward, None
    steer(shared_bench.engine, wishes, gap=3)
    yield writes
    runner.forward = forward


@pytest.mark.parametrize(("schema", "written", "meant"), MEANT, ids=[row[1] for row in MEANT])
def test_a_value_in_another_spelling_is_read(bench, model, schema, written, meant):
    for constrain, before, after in PLACES:
        model(before + written + after, before + meant + after)
        reply = ask_now(bench.local, "Go", constrain(schema), max_tokens=60, logprobs=True)
        assert (reply.text, reply.finish) == (before + meant + after, "stop")
        assert b"".join(token.token for token in reply.logprobs).decode() == reply.text


@pytest.mark.parametrize(("schema", "written", "keyword", "words"), NOT_ALLOWED, ids=[row[1] for row in NOT_ALLOWED])
def test_a_value_without_one_reading_is_an_error(bench, model, schema, written, keyword, words):
    for constrain, before, after in PLACES:
        model(before + written + after)
        with pytest.raises(InvalidOutput) as caught:
            ask_now(bench.local, "USD or EUR? It is in GBP: 150, 8, 12 or -4.5.", constrain(schema), max_tokens=60)
        assert (caught.value.keyword, caught.value.pointer) == (keyword, "/a" if before else "")
        assert words in caught.value.message


@pytest.mark.parametrize(
    ("prompt", "schema", "written", "meant"),
    [
        ("Opens at 3:30 pm.", TIME, '"3:30"', '"15:30:00"'),
        ("Dated 01-May-2029.", DATE, '"01-05-2029"', '"2029-05-01"'),
        ("A town of 19.052 people.", INTEGER, "19.052", "19052"),
    ],
)
def test_the_prompt_settles_a_spelling_with_two_readings(bench, model, prompt, schema, written, meant):
    model(f'{{"a": {written}}}', f'{{"a": {meant}}}')
    assert ask_now(bench.local, prompt, record(a=schema)).text == f'{{"a": {meant}}}'


def test_a_comma_before_three_digits_is_ambiguous_beside_decimal_commas(bench, model):
    model('{"a": 1,234}')
    with pytest.raises(InvalidOutput, match=r"1234 or 1\.234"):
        ask_now(bench.local, "1,234 kg for 5,50 €", record(a=NUMBER))


@pytest.mark.parametrize(
    ("prompt", "written", "meant"),
    [
        ("Go", "[100,200]", [100, 200]),
        ("The point (100,200)", "[100,200]", [100, 200]),
        ("Sort 1,2,3 please", "[1,2,3]", [1, 2, 3]),
        ("It was 1,234.50 and then 7.", "[1,234.50, 7]", [1234.5, 7]),
    ],
)
def test_a_comma_in_a_list_separates_items_unless_the_amount_was_copied(bench, model, prompt, written, meant):
    model(written, json.dumps(meant), "[1234.50, 7]", "[1, 2,3]")
    assert json.loads(ask_now(bench.local, prompt, JsonSchema({"type": "array", "items": NUMBER})).text) == meant


@pytest.mark.parametrize(
    ("prompt", "schema", "first", "second", "result"),
    [
        ("Total 1,226.12", NUMBER, "1246.12", '"1,226.12"', "1226.12"),
        ("Total -12.469,28", NUMBER, "-12.46928", '"-12.469,28"', "-12469.28"),
        ("Total 1.262,80", DECIMAL, '"1.2628"', '"1.262,80"', '"1262.80"'),
        ("23,907 bolts", INTEGER, "23", '"23,907"', "23907"),
        ("Total 834,50", NUMBER, "83450", '"834,50"', "834.50"),
        ("On 5 May 2031", DATE, '"2021-05-05"', '"5 May 2031"', '"2031-05-05"'),
        ("At 10 pm", TIME, '"10:00:00"', '"10 pm"', '"22:00:00"'),
        # The model means these, so they stay.
        ("1,200 and 300", INTEGER, "1500", '"1,500"', "1500"),
        ("A sofa for 1,499.00", NUMBER, "1", '"1"', "1"),
        ("A year after 5 May 2031", DATE, '"2032-05-05"', '"5 May 2032"', '"2032-05-05"'),
        # These are conversions or stand in the prompt, so the model is not even asked.
        ("In cents: $1,234.00", INTEGER, "123400", '"1,234.00"', "123400"),
        ("In cents: 834,00 €", INTEGER, "83400", '"834,00"', "83400"),
        ("In thousands: 24,508", NUMBER, "24.508", '"24,508"', "24.508"),
        ("Rounded: 1,226.12", NUMBER, "1226", '"1,226.12"', "1226"),
        ("23 of 23,907 bolts", INTEGER, "23", '"23,907"', "23"),
    ],
)
def test_a_value_that_looks_miscopied_gets_a_second_look(bench, model, prompt, schema, first, second, result):
    model(*(f'{{"a": {value}, "b": 1}}' for value in (first, second, result)))
    reply = ask_now(bench.local, prompt, record(a=schema, b={"const": 1}))
    assert reply.text == f'{{"a": {result}, "b": 1}}'
    # The model goes on from the value that the caller gets, and nothing of the detour is left in its cache.
    cached = bench.engine._scheduler.idle[-1].tokens[reply.usage.input_tokens :]
    assert reply.text.encode().startswith(bench.vocabulary.decode(cached))


def test_the_mask_chooses_among_labels_for_a_model_that_wants_a_word_of_its_own(bench, model):
    model('{"a": "cheerful"}')
    reply = ask_now(bench.local, "Is it positive or negative?", record(a={"enum": ["positive", "negative"]}))
    assert json.loads(reply.text)["a"] in ("positive", "negative")


@pytest.mark.parametrize("second_choice", ["premium", "free"])
def test_a_word_that_shares_only_letters_with_a_label_does_not_decide_it(bench, model, second_choice):
    for constrain, before, after in PLACES:
        model(*(f'{before}"{word}"{after}' for word in ("pioneer", second_choice)))
        reply = ask_now(bench.local, "Go", constrain({"enum": ["free", "premium"]}), logprobs=True)
        assert reply.text == f'{before}"{second_choice}"{after}'
        assert b"".join(token.token for token in reply.logprobs).decode() == reply.text


def test_a_value_that_has_begun_is_not_cut_even_if_the_model_might_have_ended_it(bench):
    wanted, vocabulary = b'{"a": 365}', bench.vocabulary

    def wishes(prompt, reply):
        return [*vocabulary.encode(wanted[len(vocabulary.decode(reply)) :])[:1], vocabulary.find(b"}")]

    steer(bench.engine, wishes, gap=1)
    with pytest.raises(InvalidOutput, match="365 must be at most 99"):
        ask_now(bench.local, "Go", record(a={**INTEGER, "maximum": 99}))


@pytest.mark.parametrize(
    ("schema", "written", "value", "kind", "reported"),
    [
        (DATE, '"5 May 2026"', "2026-05-05", "respelled", "5 May 2026"),
        (NUMBER, "1.234,5", 1234.5, "respelled", "1.234,5"),
        (OPTIONAL_CURRENCY, '"N/A"', None, "respelled", "N/A"),
        (OPTIONAL_CURRENCY, '"GBP"', None, "overruled", "GBP"),
        (OPTIONAL_CURRENCY, '"US dollars"', None, "overruled", "US dollars"),
        (OPTIONAL_CURRENCY, '"USDT"', None, "overruled", "USDT"),
        ({"enum": ["USD", None]}, '"GBP"', None, "overruled", "GBP"),
        (CITY, '"Oslo, Norway"', "Oslo", "overruled", "Oslo, Norway"),
        (CURRENCY, '"pounds"', "EUR", "overruled", "pounds"),
        ({"type": "boolean"}, "null", True, "overruled", None),
        ({"type": "string"}, '"é "b" c"', 'é "b" c', "quote", None),
    ],
)
@pytest.mark.anyio
async def test_a_change_to_a_value_is_reported_as_a_repair(bench, model, schema, written, value, kind, reported):
    form = '{"rows": [{"é": 1, "a": %s}], "b": 1}'
    model(form % written, form % json.dumps(value, ensure_ascii=False))
    row = record(é="integer", a=schema).schema
    output = record(rows={"type": "array", "items": row}, b="integer").schema
    result = await Client(bench.local).generate("Go", output, max_attempts=1)
    assert result.value == {"rows": [{"é": 1, "a": value}], "b": 1}
    assert [(repair.kind, repair.pointer, repair.written) for repair in result.repairs] == [
        (kind, "/rows/0/a", reported)
    ]
    if kind == "overruled":
        assert result.doubtful() == ["/rows/0/a"]


@pytest.mark.anyio
async def test_a_repair_inside_a_tag_has_the_callers_pointer(bench, model):
    client, arguments = Client(bench.local), record(day=DATE).schema
    model(*(f'<t>{{"day": "{day}"}}</t>' for day in ("5 May 2026", "2026-05-05")))
    result = await client.generate("Go", Tagged(Tag("<t>", arguments, "</t>")))
    assert [repair.pointer for repair in result.repairs] == ["/spans/0/value/day"]
    model(*(f'<call name="book">{{"day": "{day}"}}</call>' for day in ("5 May 2026", "2026-05-05")))
    result = await client.generate("Go", Tools({"name": "book", "parameters": arguments}))
    assert [repair.pointer for repair in result.repairs] == ["/calls/0/arguments/day"]


def test_a_model_that_is_not_sure_is_left_to_the_mask(bench):
    constraint = record(a=DATE, b={"type": "string", "maxLength": 5}, c={**INTEGER, "minimum": 10, "maximum": 20})
    assert ask_now(bench.local, "Go", constraint).finish == "stop"


def test_values_are_read_inside_tags_and_deep_in_a_document(bench, model):
    schema = record(rows={"type": "array", "items": record(day=DATE).schema}).schema
    form = '{"rows": [{"day": "2026-01-01"}, {"day": "%s"}]}'
    model(*(f"At 5 <t>{form % day}</t>" for day in ("5 May 2026", "2026-05-05")))
    assert ask_now(bench.local, "Go", Tagged(Tag("<t>", schema, "</t>"))).text == f"At 5 <t>{form % '2026-05-05'}</t>"
    model(form % "soon")
    with pytest.raises(InvalidOutput) as caught:
        ask_now(bench.local, "Go", JsonSchema(schema))
    assert caught.value.pointer == "/rows/1/day"


def test_no_part_of_a_replaced_value_is_sent_wherever_the_limit_falls(bench, model):
    model('{"a": "2026/1/5", "b": 1.234,50}', '{"a": "2026-01-05", "b": 1.234,50}', '{"a": "2026-01-05", "b": 1234.50}')
    texts = [ask_now(bench.local, "Go", record(a=DATE, b=NUMBER), max_tokens=limit).text for limit in range(1, 36)]
    assert texts[-1] == '{"a": "2026-01-05", "b": 1234.50}'
    assert not any("/" in text or "1.234,5" in text for text in texts)


def test_free_text_streams_while_it_is_written(bench, model, monkeypatch):
    monkeypatch.setattr("jsonrail.backends._local.scheduling._engine._DELTA_INTERVAL", 0)
    model('{"a": "one two three four"}')
    generation = bench.engine.prepare(Request([{"content": "Go"}], record(a={"type": "string", "maxLength": 99})))
    sent, take_delta = [], generation.take_delta

    def recording():
        # The outbox joins deltas for a slow reader, so each one's text is noted before it gets there.
        delta = take_delta()
        sent.append(delta and delta.text)
        return delta

    generation.take_delta = recording
    outbox = bench.engine.submit(generation)
    while not anyio.run(outbox.get).finish:
        pass
    assert " two" in sent


def test_a_serial_model_takes_detours_too(tmp_path, tokenizer, new_bench):
    bench = new_bench(save_tiny(tmp_path, tokenizer, "mamba"))
    bench.wants('{"a": "5 January 2026"}')
    assert ask_now(bench.local, "Go", record(a=DATE)).text == '{"a": "2026-01-05"}'


@pytest.mark.anyio
async def test_a_client_shows_the_error_to_the_model_and_asks_again(bench):
    def wishes(prompt, reply):
        was_told = b"150 must be at most 100" in bench.vocabulary.decode(prompt)
        script = bench.vocabulary.encode(b'{"a": 15}' if was_told else b'{"a": 150}')
        return script[len(reply) : len(reply) + 1]

    steer(bench.engine, wishes)
    result = await Client(bench.local).generate("It is 150.", record(a={**INTEGER, "maximum": 100}).schema)
    assert result.value == {"a": 15}
    assert [type(attempt.error) for attempt in result.attempts] == [InvalidOutput, type(None)]
    assert result.attempts[0].usage.output_tokens > 0
