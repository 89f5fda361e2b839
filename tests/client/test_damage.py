"""What is known to be damaged does not succeed, through `Client` and through `wrap`."""

import json
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, create_model

from jsonrail import InvalidOutput, Refused, Remote, SyncClient, wrap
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
    ("reply", "text"),
    [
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
