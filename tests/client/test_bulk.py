import itertools

import anyio
import pytest

import jsonrail
from jsonrail import Client, Regex
from jsonrail.testing import Reply, ScriptedBackend

pytestmark = pytest.mark.anyio

NUMBER = Regex(r"\d+")


def echo(request):
    text = next(m["content"] for m in request.messages if m["role"] == "user").partition("\n")[0]
    return Reply(text, wait=0.03 if text == "0" else 0.001)


async def numbers(count):
    for number in range(count):
        await anyio.lowlevel.checkpoint()
        yield str(number)


@pytest.mark.parametrize("source", [lambda: ["0", "1", "2"], lambda: map(str, range(3)), lambda: numbers(3)])
async def test_results_keep_the_order_of_any_iterable(source):
    results = await Client(ScriptedBackend(echo)).map(source(), NUMBER)
    assert [result.value for result in results] == ["0", "1", "2"]


async def test_a_failure_takes_the_place_of_its_result():
    first, invalid, unusable, last = await Client(ScriptedBackend(echo)).map(["1", "x", None, "4"], NUMBER)
    assert (first.value, last.value) == ("1", "4")
    assert isinstance(invalid, jsonrail.InvalidOutput)
    assert isinstance(unusable, jsonrail.ConfigError)


async def test_concurrency_is_reached_and_not_passed():
    running = []
    backend = ScriptedBackend(lambda request: running.append(backend.open_streams + 1) or Reply("1", wait=0.05))
    await Client(backend).map(["1"] * 20, NUMBER, concurrency=5)
    assert max(running) == 5


async def test_an_endless_input_is_read_only_as_fast_as_results_are_taken():
    counter, backend = itertools.count(), ScriptedBackend(echo)
    async with Client(backend).as_completed(map(str, counter), NUMBER, concurrency=4) as outcomes:
        index, result = await anext(outcomes)
        await anyio.sleep(0.1)
    assert result.value == str(index)
    assert (next(counter), backend.open_streams) == (5, 0)


async def test_the_callers_own_exception_is_not_put_in_a_group():
    def prompts():
        yield "1"
        raise KeyError("row")

    with pytest.raises(KeyError, match="row"):
        await Client(ScriptedBackend(echo)).map(prompts(), NUMBER)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"prompts": "one string"}, jsonrail.ConfigError),
        ({"concurrency": 0}, jsonrail.ConfigError),
        ({"output": {"type": "nonsense"}}, jsonrail.SchemaError),
    ],
)
async def test_a_mistake_that_would_fail_every_prompt_raises(arguments, error):
    with pytest.raises(error):
        await Client(ScriptedBackend(echo)).map(**{"prompts": ["1"], "output": NUMBER, **arguments})


async def test_the_progress_bar_counts_on_standard_error(capsys):
    await Client(ScriptedBackend(echo)).map(["1", "x", "3"], NUMBER, progress=True)
    out, err = capsys.readouterr()
    assert out == ""
    assert "3/3 1 failed" in err


async def test_a_log_file_gets_lines_of_progress_before_the_end(capsys, monkeypatch):
    monkeypatch.setattr("jsonrail._bulk._progress._SECONDS_BETWEEN_LINES", 0)
    await Client(ScriptedBackend(echo)).map(["1", "2", "3"], NUMBER, progress=True)
    first, second, *_ = capsys.readouterr().err.splitlines()
    assert "1/3" in first
    assert "2/3" in second
