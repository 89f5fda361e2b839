"""Replays every response that was recorded from vLLM and SGLang. This is what CI has in place of the live tests."""

from pathlib import Path
from typing import NamedTuple

import pytest

import jsonrail
from jsonrail.backends import JsonSchema
from tests.remote.wire import ask, calls_of, capture, replaying

pytestmark = pytest.mark.anyio

FOLDER = Path(__file__).parent.parent / "remote" / "captures"
BOTH = ("vllm", "sglang")


class Answer(NamedTuple):
    text: str
    finish: str
    tokens: tuple[int, int]
    logprobs: int = 0
    #: The start of the arguments of a call to the tool "weather".
    call: str | None = None


CITY = Answer('{\n  "city": "Paris"\n}', "stop", (34, 11))
FORMAT_WINS = Answer('{\n  "zq_city": "Paris"\n}', "stop", (38, 14))
# The tool was not strict, so nothing held its arguments to their schema.
CALL = Answer("", "length", (38, 45), call="[")
ALIKE = {
    "json-schema": CITY,
    "logprobs-free": Answer("The capital", "length", (34, 2), logprobs=2),
    "logprobs-regex-hot": Answer("Paris ☕", "stop", (34, 6), logprobs=6),
    "logprobs-schema": Answer(FORMAT_WINS.text, "stop", (34, 14), logprobs=14),
    "tools-auto-with-format": FORMAT_WINS,
    "tools-none-with-format": FORMAT_WINS,
    "tools-named": CALL,
    "tools-required": CALL,
    "bad-key": jsonrail.AuthenticationError,
    "bad-schema": jsonrail.ConstraintRefused,
    "max-tokens-too-large": jsonrail.ServerError,
    "prompt-too-long": jsonrail.PromptTooLong,
}
EXPECTED = {
    **{f"{server}-{name}": outcome for server in BOTH for name, outcome in ALIKE.items()},
    "vllm-bad-type": jsonrail.ServerError,
    "vllm-no-system-role": jsonrail.ServerError,
    "vllm-prompt-plus-max-tokens": CITY,
    "vllm-tools-named-with-format": CALL,
    "vllm-tools-required-with-format": CALL,
    "vllm-unknown-model": jsonrail.ModelNotFound,
    "sglang-prompt-plus-max-tokens": jsonrail.PromptTooLong,
    "sglang-tools-named-with-format": jsonrail.ConstraintRefused,
    "sglang-tools-required-with-format": jsonrail.ConstraintRefused,
    "sglang-unknown-model": Answer("I specialize", "length", (34, 2)),
}


@pytest.mark.parametrize("name", sorted(path.stem for server in BOTH for path in FOLDER.glob(f"{server}-*.txt")))
async def test_a_recorded_response(name):
    expected = EXPECTED[name]
    asking = ask(capture(name, name.partition("-")[0]), JsonSchema({"type": "object"}))
    if not isinstance(expected, Answer):
        with pytest.raises(expected) as raised:
            await asking
        assert (type(raised.value), raised.value.retryable) == (expected, False)
        return
    reply = await asking
    tokens = (reply.usage.input_tokens, reply.usage.output_tokens)
    calls = {tool: arguments[0] for tool, arguments in calls_of(reply)}
    assert Answer(reply.text, reply.finish, tokens, len(reply.logprobs), calls.get("weather")) == expected


@pytest.mark.parametrize("server", BOTH)
async def test_a_recorded_list_of_models_tells_the_server(server):
    identity = await replaying([(FOLDER / f"{server}-models.json").read_bytes()], "auto").identify()
    assert (identity.dialect, list(identity.models)) == (server, ["smol"])
