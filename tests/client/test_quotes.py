import json
from typing import Annotated

import pytest
from pydantic import BaseModel

from jsonrail import Client, InvalidOutput, Quoted, Remote, StringCut
from jsonrail._calls.judging._cut_strings import CutStringDetector
from jsonrail.testing import ScriptedBackend
from tests.support.cases import QUOTES


class Copy(BaseModel):
    sentence: str


@pytest.mark.parametrize("sentence", QUOTES)
@pytest.mark.parametrize("frame", ["{}".format, "Copy: {}\nThanks".format, 'Copy "{}" here'.format, json.dumps])
def test_a_cut_is_seen_however_the_prompt_holds_the_sentence(sentence, frame):
    passages = CutStringDetector([frame(sentence)])
    assert passages.is_cut(sentence.partition('"')[0])
    assert not passages.is_cut(sentence)


@pytest.mark.parametrize(
    ("prompt", "string"),
    [
        ('She said "hello" to him', "Then she SAID "),
        ('She said "hello" to him', 'She said "hello'),
        ("She said “hello” to him", "She said "),
        ('call print("hi") now', "call print("),
        ('<a href="/x">', "<a href="),
        ("He is 5'11\" tall", "5'11"),
        ('Pipes of 2" and 3" width', "Pipes of 2"),
        ('他说"你好"。', "他说"),
        ('She said:\n"hello"', "She said: "),
        ('"""She said "hello""""', "She said "),
        ('def f(): """Doc."""', "def f(): "),
    ],
)
def test_other_cuts(prompt, string):
    assert CutStringDetector([prompt]).is_cut(string)


@pytest.mark.parametrize(
    ("prompt", "string"),
    [
        ("No quotes here.", "No quotes "),
        ('The film "Jaws" came out', "Jaws"),
        ('The film "Jaws" came out', "film"),
        ('The film "Apollo 13" came out', "Apollo 13"),
        ('The sign read "No Entry".', "Entry"),
        ('"Stop!" he said. "Now."', "Stop!"),
        ('A "span that\nruns on" here', "span that\nruns on"),
        ('{"name":"John Smith","note":"ends with: ","n":"12"}', "John Smith"),
        ('{"name":"John Smith","note":"ends with: ","n":"12"}', "ends with: "),
        ('{"name": "", "n": "12"}', "12"),
        ('{"name": "", "n": "12"}', ""),
        (json.dumps({"text": 'The film "Jaws"'}), "Jaws"),
        (json.dumps({"text": 'The film "Jaws"'}), 'The film "Jaws"'),
        (json.dumps({"a": "(x)", "b": ".env", "c": " pad ", "d": "last"}), "last"),
        (json.dumps({"a": "(x)", "b": ", ", "c": " pad ", "d": "last"}), " pad "),
        ('他说"你好"。', "你好"),
        ('He said "First part.\n\nSecond part ends here" ok', "First part.\n\nSecond part ends here"),
        ('Mail: """Hi,\n\nBob Smith"""', "Bob Smith"),
        ('Mail: """Hi,\n\nRoom 12"""', "Room 12"),
    ],
)
def test_a_right_answer_next_to_a_quote_is_not_a_cut(prompt, string):
    assert not CutStringDetector([prompt]).is_cut(string)


@pytest.mark.anyio
async def test_a_cut_string_is_asked_for_again_without_the_grammar():
    backend = ScriptedBackend('{"sentence": "She said "}', '{"sentence": "She said "hello" to the driver."}')
    result = await Client(backend).generate(QUOTES[0], Copy)
    assert (result.value.sentence, backend.requests[1].constraint) == (QUOTES[0], None)
    assert "quote" in {repair.kind for repair in result.repairs}


@pytest.mark.anyio
async def test_a_value_that_comes_back_the_same_was_not_cut():
    result = await Client(ScriptedBackend('{"sentence": "27"}')).generate('The 27" monitor', Copy)
    assert (result.value.sentence, len(result.attempts)) == ("27", 2)


@pytest.mark.anyio
async def test_a_cut_raises_when_no_attempt_is_left():
    with pytest.raises(StringCut) as caught:
        await Client(ScriptedBackend('{"sentence": "She said "}'), max_attempts=1).structured(QUOTES[0], Copy)
    assert caught.value.pointer == "/sentence"


@pytest.mark.live
@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_llama_server_cuts_no_sentence(llama_server):
    prompts = [f"Copy this sentence exactly into the field sentence.\n{sentence}" for sentence in QUOTES]
    async with Client(Remote(llama_server.model, base_url=llama_server.base_url)) as client:
        outcomes = await client.map(prompts, Copy, temperature=0, max_tokens=80, concurrency=1)
    values = {text: out.value.sentence for text, out in zip(QUOTES, outcomes, strict=True) if hasattr(out, "value")}
    assert [value for text, value in values.items() if text.startswith((f'{value}"', f'{value} "'))] == []
    assert len(values) >= 8


HEIGHTS = "Ann is 5'4\" and Bob is 6'1\". List the feet and the inches."


@pytest.mark.anyio
@pytest.mark.parametrize("second", [["5", "4", "6", "1"], ["5", '4"', "6", '1"']])
async def test_items_resume_after_a_suspected_cut(second):
    backend = ScriptedBackend('["5", "4", "6", "1"]', json.dumps(second))
    async with Client(backend).stream(HEIGHTS, list[str]) as stream:
        assert [item async for item in stream.items()] == second == (await stream.result()).value


@pytest.mark.anyio
@pytest.mark.parametrize("second", ['["6", "1"]', "[]"])
async def test_items_fail_if_the_second_reply_contradicts_those_that_are_out(second):
    async with Client(ScriptedBackend('["5", "4", "6", "1"]', second)).stream(HEIGHTS, list[str]) as stream:
        with pytest.raises(InvalidOutput, match="already been streamed"):
            [item async for item in stream.items()]


@pytest.mark.anyio
@pytest.mark.parametrize("name", ["null", '"Nobody"'])
async def test_a_quoted_string_is_checked_for_a_cut_even_after_another_was_left_out(name):
    class Passage(BaseModel):
        name: Annotated[str | None, Quoted()]
        words: Annotated[str, Quoted()]

    client = Client(ScriptedBackend(f'{{"name": {name}, "words": "is the "}}'), max_attempts=1)
    with pytest.raises(StringCut):
        await client.structured('It is the "best" one', Passage)
