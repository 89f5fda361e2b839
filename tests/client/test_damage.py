"""What is known to be damaged does not succeed, through `Client` and through `wrap`."""

import json
import re
from functools import partial
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, create_model

from jsonrail import (
    InvalidOutput,
    Limits,
    PromptTooLong,
    Refused,
    Regex,
    Remote,
    Runaway,
    StringCut,
    SyncClient,
    Usage,
    wrap,
)
from jsonrail.testing import Reply, ScriptedServer


class Text(BaseModel):
    text: str | None


def through_client(server, dialect, prompt, output, **options):
    with SyncClient(Remote("m", base_url=server.base_url, dialect=dialect, api_key="k"), **options) as client:
        return client.structured(prompt, output)


def through_wrap(server, dialect, prompt, output, **options):
    with wrap(openai.OpenAI(base_url=server.base_url, api_key="k"), dialect=dialect, **options) as client:
        messages = [{"role": "user", "content": prompt}]
        return (
            client.chat.completions.parse(model="m", messages=messages, response_format=output)
            .choices[0]
            .message.parsed
        )


class Asker:
    """Makes one call to a scripted server, and keeps the requests that it took."""

    def __init__(self, call):
        self._call = call

    def __call__(self, prompt, *replies, output=Text, dialect="vllm", **options):
        with ScriptedServer(*replies, dialect=dialect) as server:
            self.requests = server.requests
            return self._call(server, dialect, prompt, output, backoff=0, **options)


@pytest.fixture(params=[through_client, through_wrap], ids=["client", "wrap"])
def ask(request):
    return Asker(request.param)


def unescaped(text):
    return f'{{"text": "{text}"}}'


@pytest.mark.parametrize("chunk", [1, 100])
@pytest.mark.parametrize("frame", ["Copy: {}".format, 'Copy "{}" here'.format, lambda text: json.dumps({"a": text})])
@pytest.mark.parametrize("text", [r"\frac{1}{2} \beta", r"2 \times \rho \neq \nu", r"C:\new\table.txt", r"\bcat\b"])
def test_backslashes_that_are_copied_from_the_prompt_stay(ask, text, frame, chunk):
    assert ask(frame(text), Reply(unescaped(text), chunk=chunk)).text == text
    assert len(ask.requests) == 1


def test_a_line_break_beside_a_copied_backslash_is_still_one(ask):
    assert ask(r"Name \beta", unescaped(r"Ratio:\n\beta\nDone")).text == "Ratio:\n\\beta\nDone"


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        (json.dumps({"a": "one\ntwo\tthree\ffour"}), "one\ntwo\tthree\ffour"),
        (json.dumps("one\ntwo"), "one\ntwo"),
        (repr({"a": ["one\ntwo", "x"]}), "one\ntwo"),
        (r"Put \n between the lines.", "one \n two"),
        ("With \\nu = 1,\nu = 2", "v = 1\nu = 2"),
        (r"Copy \frac{1}{2}", r"\frac{1}{2}"),
    ],
)
def test_escapes_that_are_meant_as_escapes_are_read_so(ask, prompt, text):
    assert ask(prompt, json.dumps({"text": text})).text == text


def test_a_copied_backslash_is_an_error_without_repairs(ask):
    with pytest.raises(InvalidOutput, match="frac must be escaped"):
        ask(r"Copy \frac{1}{2}", unescaped(r"\frac{1}{2}"), repair=False)


@pytest.mark.parametrize(
    "reply",
    [
        'I cannot find a name. If there were one, I would write {"text": "John Doe"}.',
        'The text does not name anyone. Here is an example:\n```json\n{"text": "John Doe"}\n```',
        'No name is given. An answer would look like this: {"text": "John Doe"}',
        '{"text": "John Doe"}\n\nThis is a placeholder, since I couldn\'t find a name.',
    ],
)
def test_an_example_in_a_refusal_is_a_refusal(ask, reply):
    with pytest.raises(Refused, match="only an example"):
        ask("The shop opens at nine.", reply, dialect="generic")
    assert len(ask.requests) == 1


def test_an_invented_value_inside_a_remark_is_asked_for_again_in_any_language(ask):
    remark = 'Ich finde keinen Namen. Sonst schriebe ich etwa {"text": "Max Muster"} hin.'
    assert ask("Der Laden öffnet um neun.", remark, '{"text": null}', dialect="generic").text is None


@pytest.mark.parametrize(
    "reply",
    [
        'Ich finde keinen Namen. Ein Beispiel wäre:\n```json\n{"text": "Max Muster"}\n```',
        'No hay ninguna persona en el texto, pero un ejemplo sería {"text": "Juan Pérez"}',
        '{"text": "Jean Dupont"}\n\nCeci est un exemple, car le texte ne nomme personne.',
        'В тексте нет имени. Например: {"text": "Иван Иванов"}',
        '文本中没有人名。例如：\n{"text": "张三丰"}',
        '名前は見つかりません。例:\n```json\n{"text": "山田太郎"}\n```',
        'لا يوجد اسم في النص، مثال:\n{"text": "فلان الفلاني"}',
        'ไม่พบชื่อในข้อความนี้\nตัวอย่าง:\n{"text": "สมชาย"}',
    ],
)
def test_an_example_in_a_refusal_is_no_answer_in_any_language(ask, reply):
    with pytest.raises(InvalidOutput, match="only an example"):
        ask("The shop opens at nine.", reply, dialect="generic")


def test_a_model_that_then_says_it_has_no_answer_is_not_pressed_for_one(ask):
    example = '{"text": "Max Muster"}'
    replies = f"Ich finde keinen Namen. Beispiel:\n{example}", "Es gibt keine Antwort.", example
    with pytest.raises(InvalidOutput, match="no JSON answer"):
        ask("Der Laden öffnet um neun.", *replies, dialect="generic")
    assert len(ask.requests) == 2


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ('Claro que sí! Aquí tienes un nombre:\n{"text": "Juan Pérez"}', "Juan Pérez"),
        ('好的，这是一个名字：\n{"text": "张三丰"}', "张三丰"),
        ('Ich habe den Text gelesen. Der Name lautet:\n{"text": "Ada"}', "Ada"),
        ('I cannot find a surname, for example. So it is {"text": "Ada"}.', "Ada"),
        ('There is no name, for example. So it is {"text": null}.', None),
        ('Sure. Here is an example of a name: {"text": "John Doe"}', "John Doe"),
        ('I do not know her surname, so I chose one:\n{"text": "Lovelace"}', "Lovelace"),
    ],
)
def test_an_answer_with_remarks_is_no_example(ask, reply, text):
    assert ask("Ada opens the shop.", reply, dialect="generic").text == text
    assert len(ask.requests) == 1


AISLES = tuple(f"aisle-{number:04d}" for number in range(5600))
CLAUSES = tuple(f"{'Whereas the parties agree, ' * 10}clause {number}" for number in range(300))


@pytest.mark.parametrize("labels", [AISLES, CLAUSES], ids=["many", "long"])
@pytest.mark.parametrize("as_keys", [False, True])
def test_every_label_of_a_large_enum_reaches_the_model(ask, labels, as_keys):
    output = create_model("Shelf", place=dict[Literal[labels], int] if as_keys else Literal[labels])
    place = {labels[-1]: 1} if as_keys else labels[-1]
    assert ask("Where?", json.dumps({"place": place}), output=output, dialect="openai").place == place
    request = json.dumps(ask.requests[0].json)
    assert [label for label in labels if label not in request] == []


TERMS = " ".join(f"Clause {number} applies to this sale." for number in range(1000))


@pytest.mark.parametrize("dialect", ["ollama", "generic", "lmstudio", "openrouter"])
@pytest.mark.parametrize(
    "prompt", [TERMS, "本条款适用于此次销售" * 2000, "12,5;" * 2000], ids=["words", "Chinese", "CSV"]
)
def test_a_prompt_that_the_server_cut_is_too_long(ask, dialect, prompt):
    with pytest.raises(PromptTooLong, match="only 4,096 tokens"):
        ask(prompt, Reply('{"text": null}', usage=Usage(4096, 5)), dialect=dialect)
    assert len(ask.requests) == 1


@pytest.mark.parametrize("tokens", [7000, 0, 10], ids=["whole", "not counted", "placeholder"])
def test_a_prompt_that_was_not_shown_to_be_cut_is_answered(ask, tokens):
    assert ask(TERMS, Reply('{"text": "a"}', usage=Usage(tokens, 5)), dialect="ollama").text == "a"


@pytest.fixture
def create_with_cut_prompt():
    with ScriptedServer(Reply("{}", usage=Usage(4096, 5)), dialect="ollama") as server:
        client = wrap(openai.OpenAI(base_url=server.base_url, api_key="k"))
        yield partial(client.chat.completions.create, model="m", messages=[{"role": "user", "content": TERMS}])
        client.close()


def test_a_wrapped_stream_that_asks_for_no_usage_notices_a_cut_prompt(create_with_cut_prompt):
    with pytest.raises(PromptTooLong):
        list(create_with_cut_prompt(response_format={"type": "json_object"}, stream=True))


def test_the_usage_that_only_we_asked_for_is_not_passed_on(create_with_cut_prompt):
    messages = [{"role": "user", "content": TERMS[:5000]}]
    chunks = create_with_cut_prompt(messages=messages, response_format={"type": "json_object"}, stream=True)
    assert all(chunk.choices for chunk in chunks)


def test_a_wrapped_chat_may_let_the_server_forget(create_with_cut_prompt):
    completion = create_with_cut_prompt()
    assert completion.choices[0].message.content == "{}"


@pytest.mark.parametrize("frame", ["{}", "Copy the title.\n{}", "Title: {}", "<h1>{}</h1>"])
@pytest.mark.parametrize("title", ['"Dune" is back', '"Stop", she said'])
def test_a_string_that_is_cut_at_its_first_character_is_asked_for_again(ask, frame, title):
    assert ask(frame.format(title), '{"text": ""}', unescaped(title)).text == title
    assert "response_format" not in ask.requests[1].json


@pytest.mark.parametrize("prompt", ['The film "Jaws" is back', 'Read this: "A film."', '{"a": "b", "c": ["d", null]}'])
def test_an_empty_string_is_no_cut_where_no_value_begins_with_a_quote(ask, prompt):
    assert ask(prompt, '{"text": ""}').text == ""
    assert len(ask.requests) == 1


def test_a_cut_key_is_noticed(ask):
    output = create_model("Stock", stock=dict[str, int])
    with pytest.raises(StringCut):
        ask('We have 3 of the "Big" fan.', '{"stock": {"the ": 3}}', output=output, max_attempts=1)


@pytest.mark.parametrize("flattened", ["4 Mill Lane Exampleton", "4 Mill Lane, Exampleton", "4 Mill LaneExampleton"])
@pytest.mark.parametrize(
    "address", ["4 Mill Lane\nExampleton", "4 Mill Lane,\r\n  Exampleton", "4 Mill Lane\tExampleton"]
)
def test_a_break_that_tgi_cannot_write_is_asked_for_again(ask, address, flattened):
    replies = [json.dumps({"text": text}) for text in (flattened, address)]
    assert ask(f"Copy the address:\n{address}", *replies, dialect="tgi").text == address
    assert "response_format" not in ask.requests[1].json


@pytest.mark.parametrize(("dialect", "text"), [("tgi", "4 Mill Lane"), ("vllm", "4 Mill Lane Exampleton")])
def test_a_string_that_lost_no_break_to_the_grammar_takes_one_request(ask, dialect, text):
    assert ask("4 Mill Lane\nExampleton", unescaped(text), dialect=dialect).text == text
    assert len(ask.requests) == 1


def test_reasoning_counts_against_the_size_limit(ask):
    reply = Reply('{"text": "a"}', reasoning=TERMS, chunk=1000)
    assert ask("Think.", reply, limits=Limits(size=len(TERMS) + 100)).text == "a"
    with pytest.raises(Runaway, match="longer than 5,000"):
        ask("Think.", reply, limits=Limits(size=5000))
    assert len(ask.requests) == 1


@pytest.mark.parametrize("pattern", [r"\w+", r"[\w-]+", r"(?:\\w)?[A-Z]\w*"])
def test_the_word_class_of_a_regex_can_spell_the_words_of_the_prompt(pattern):
    ask = Asker(through_client)
    assert ask("Frau Müller ruft an.", "Müller", output=Regex(pattern)) == "Müller"
    assert re.fullmatch(ask.requests[0].json["structured_outputs"]["regex"], "Müller", re.ASCII)
