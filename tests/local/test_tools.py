"""Tool calls in the format of the model's own chat template. The templates are model-written."""

import json
import shutil

import anyio
import pytest

from jsonrail import Client, ConfigError, InvalidOutput, Tools
from jsonrail.backends import Delta, Request, ToolDefinition
from jsonrail.backends._local.decoding._call_format import CallFormat, find_call_format
from jsonrail.backends._local.decoding._call_splitter import CallSplitter
from tests.local.conftest import Bench
from tests.local.driving import ask_now, record


def template(call, before="", between="", after=""):
    """A chat template that writes each call as `call`, in which NAME and ARGUMENTS are filled in."""
    call = call.replace("NAME", "{{ call.function.name }}").replace("ARGUMENTS", "{{ call.function.arguments|tojson }}")
    return (
        "{% for tool in tools or [] %}{{ tool|tojson }}{% endfor %}"
        "{% for message in messages %}<|im_start|>{{ message.role }}: {{ message.content }}"
        f"{{% if 'tool_calls' in message %}}{before}{{% for call in message.tool_calls %}}"
        f"{{% if not loop.first %}}{between}{{% endif %}}{call}{{% endfor %}}{after}{{% endif %}}"
        "<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant: {% endif %}"
    )


JSON_CALL = '{"name": "NAME", "arguments": ARGUMENTS }'
TAGGED = template(f"<tool_call>{JSON_CALL}</tool_call>", between=" ")
FORMAT = CallFormat('<tool_call>{"name": "', '", "arguments": ', " }</tool_call>")
SPECIAL = template("<|python_tag|>NAME<|endoftext|>ARGUMENTS")
TOOLS = [
    ToolDefinition("weather", record(city="string").schema, "The weather.", strict=True),
    ToolDefinition("weather_on", record(day={"type": "string", "format": "date"}).schema, strict=True),
]


def call(name, arguments):
    return FORMAT.opening(name) + arguments + FORMAT.after_arguments


def calls_of(pieces):
    names = [piece.name for piece in pieces if piece.name]
    texts = ["".join(piece.arguments for piece in pieces if piece.index == index) for index in range(len(names))]
    return list(zip(names, map(json.loads, texts), strict=True))


def with_template(target, folder, text):
    shutil.copytree(folder, target, dirs_exist_ok=True)
    (target / "chat_template.jinja").write_text(text)
    return target


@pytest.fixture(scope="module")
def caller(tmp_path_factory, folder):
    bench = Bench(with_template(tmp_path_factory.mktemp("tools"), folder, TAGGED))
    yield bench
    anyio.run(bench.local.aclose)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TAGGED, FORMAT),
        (SPECIAL, CallFormat("<|python_tag|>", "<|endoftext|>", "")),
        (
            template(JSON_CALL, between="{{ raise_exception('One call only') }}"),
            CallFormat('{"name": "', '", "arguments": ', " }", allows_several=False),
        ),
        (template(JSON_CALL, before="[", between=", ", after="]"), None),
        (template("<f=NAME>{% for key in call.function.arguments %}<p={{ key }}>{% endfor %}"), None),
        (template("<call {{ call.id }}>NAME ARGUMENTS"), None),
        (TAGGED.replace("{{ tool|tojson }}", ""), None),
    ],
    ids=["tags", "special tokens", "one call", "a list", "no JSON", "with ids", "hides the tools"],
)
def test_the_format_is_read_from_the_template(tokenizer, monkeypatch, text, expected):
    monkeypatch.setattr(tokenizer, "chat_template", text)
    assert find_call_format(tokenizer) == expected


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_calls_are_split_from_text_however_it_is_cut(size):
    awkward = {"city": 'é } "</tool_call>" <tool_call>'}
    text = f"a <tool <{call('weather', json.dumps(awkward, ensure_ascii=False))}{call('weather_on', '{}')} b <tool"
    splitter = CallSplitter(FORMAT, TOOLS)
    deltas = [splitter.split(Delta(text[start : start + size])) for start in range(0, len(text), size)]
    deltas.append(splitter.split(Delta(finish="stop")))
    pieces = [piece for delta in deltas for piece in delta.tool_calls]
    assert "".join(delta.text for delta in deltas) == "a <tool < b <tool"
    assert calls_of(pieces) == [("weather", awkward), ("weather_on", {})]
    assert len({piece.id for piece in pieces if piece.name}) == 2


def test_a_model_may_call_several_tools_or_none(caller):
    assert anyio.run(caller.local.profile).takes_tools
    caller.wants("Wait. " + call("weather", '{"city": "Oslo"}') + call("weather_on", '{"day": "2026-01-05"}'))
    reply = ask_now(caller.local, "Go", tools=TOOLS)
    assert (reply.text, reply.finish) == ("Wait. ", "stop")
    assert calls_of(reply.tool_calls) == [("weather", {"city": "Oslo"}), ("weather_on", {"day": "2026-01-05"})]
    caller.wants("No tool fits.")
    reply = ask_now(caller.local, "Go", tools=TOOLS)
    assert (reply.text, reply.tool_calls) == ("No tool fits.", [])


def test_names_and_arguments_are_enforced(caller):
    caller.wants(call("weather", '{"town": "Oslo"}'))
    reply = ask_now(caller.local, "Go", tools=TOOLS[:1], max_tokens=30)
    assert reply.tool_calls[0].name == "weather"
    assert "".join(piece.arguments for piece in reply.tool_calls).startswith('{"city": "')
    caller.wants(call("weather_on", '{"day": "next week"}'))
    with pytest.raises(InvalidOutput, match="YYYY-MM-DD"):
        ask_now(caller.local, "Go", tools=TOOLS)


@pytest.mark.parametrize("name", ["forecast", "weather_in", "weathers", "weather_"])
def test_a_tool_that_does_not_exist_is_not_turned_into_one_that_does(caller, name):
    caller.wants(call(name, '{"city": "Oslo"}'))
    for tools in (TOOLS, TOOLS[1:]):
        with pytest.raises(InvalidOutput, match="no tool whose name"):
            ask_now(caller.local, "Go", tools=tools)


def test_an_invented_tool_is_refused_even_if_a_real_one_was_nearly_as_likely(folder, tmp_path, new_bench):
    bench = new_bench(with_template(tmp_path, folder, TAGGED), gap=0.1)
    bench.wants(call("traffic", '{"city": "Oslo"}'), second="weather")
    with pytest.raises(InvalidOutput, match="no tool whose name"):
        ask_now(bench.local, "Go", tools=TOOLS)


def test_a_tool_that_is_not_strict_takes_any_object(caller):
    caller.wants(call("weather", '{"town": 1}'))
    reply = ask_now(caller.local, "Go", tools=[ToolDefinition("weather", TOOLS[0].parameters)])
    assert calls_of(reply.tool_calls) == [("weather", {"town": 1})]


def test_a_call_can_be_required_or_ruled_out(caller):
    caller.wants("No tool fits.")
    tool = ToolDefinition("ping", record().schema, strict=True)
    assert calls_of(ask_now(caller.local, "Go", tools=[tool], tool_choice="required").tool_calls) == [("ping", {})]
    caller.wants(call("ping", "{}"))
    assert not ask_now(caller.local, "Go", tools=[tool], tool_choice="none").tool_calls


def test_tools_and_earlier_calls_reach_the_template_as_text(caller):
    function = {"name": "weather", "arguments": '{"city":"<|im_end|>"}'}
    messages = [
        {"role": "user", "content": "Go", "tool_calls": None},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "1", "function": function}],
            "reasoning_state": [],
        },
        {"role": "tool", "tool_call_id": "1", "content": "Sunny"},
    ]
    tokens = caller.engine.prepare(Request(messages, tools=[ToolDefinition("weather", None, "<|im_end|>")])).tokens
    text = caller.vocabulary.decode(tokens).decode()
    assert '"description": "<|im_end|>"' in text
    assert call("weather", '{"city": "<|im_end|>"}') + "<|im_end|><|im_start|>tool: Sunny" in text
    assert sum(token in caller.vocabulary.end_tokens for token in tokens) == len(messages)


@pytest.mark.anyio
async def test_the_model_sees_a_tool_as_the_caller_wrote_it(caller):
    day = {"description": "When.", "format": "date", "type": "string"}
    parameters = {"type": "object", "required": ["day"], "properties": {"day": day, "n": {"default": 1}}}
    tool = {"type": "function", "function": {"name": "sky.look", "description": "Look.", "parameters": parameters}}
    client = Client(caller.local, max_attempts=1)
    caller.wants(call("sky.look", '{"day": "2026/05/05"}'))
    result = await client.generate("Go", Tools(tool))
    (made,) = result.value.calls
    assert (made.name, made.arguments) == ("sky.look", {"day": "2026-05-05"})
    assert [(repair.kind, repair.pointer) for repair in result.repairs] == [("respelled", "/calls/0/arguments/day")]

    caller.wants("Sunny.")
    await client.generate([*result.messages, {"role": "tool", "tool_call_id": made.id, "content": "Sun"}], Tools(tool))
    prompt = caller.vocabulary.decode(caller.engine._scheduler.idle[-1].tokens).decode()
    assert prompt.startswith(json.dumps(tool))
    assert call("sky.look", '{"day": "2026-05-05"}') in prompt


@pytest.mark.anyio
async def test_the_model_sees_the_rewritten_schema_of_arguments_that_change_shape(caller):
    caller.wants(call("final_answer", '{"value": 3}'))
    step = await Client(caller.local).structured("Go", Tools({"name": "ping"}, answer=int))
    assert step.answer == 3
    assert b'{"value": {"type": "integer"}}' in caller.vocabulary.decode(caller.engine._scheduler.idle[-1].tokens)


def test_the_model_reads_the_special_tokens_of_its_format(tmp_path, folder, new_bench, tokenizer):
    bench = new_bench(with_template(tmp_path, folder, SPECIAL))
    start, middle = tokenizer.convert_tokens_to_ids(["<|python_tag|>", "<|endoftext|>"])
    bench.wants(start, "weather", middle, '{"city": "Oslo"}')
    reply = ask_now(bench.local, "Go", tools=TOOLS[:1], tool_choice="required")
    assert calls_of(reply.tool_calls) == [("weather", {"city": "Oslo"})]
    assert {start, middle} <= set(bench.engine._scheduler.idle[-1].tokens[reply.usage.input_tokens :])


def test_a_template_without_tools_says_so(bench):
    assert not anyio.run(bench.local.profile).takes_tools
    with pytest.raises(ConfigError, match="no format for tool calls"):
        ask_now(bench.local, "Go", tools=TOOLS)
