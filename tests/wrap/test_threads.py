"""What ran on the program's thread without `wrap` runs there with it."""

import gc
from typing import Annotated

import openai
import pytest
from pydantic import AfterValidator, BaseModel

from jsonrail import Timeouts, wrap
from jsonrail.testing import Reply, ScriptedServer
from tests.support.threads import Witness, run_program
from tests.wrap.test_own_settings import ASK, BUSY, HAS_OBSERVERS

STOP = '{"depot": "NW4"}'


def test_validators_run_on_the_callers_thread():
    witness = Witness()

    class Stop(BaseModel):
        depot: Annotated[str, AfterValidator(witness)]

    replies = [STOP, STOP, STOP, Reply(tool_calls=[("Stop", STOP)])]
    with ScriptedServer(*replies) as server, wrap(openai.OpenAI(base_url=server.base_url, api_key="k")) as client:
        client.chat.completions.parse(**ASK, response_format=Stop)
        client.responses.parse(model="m", input="Go", text_format=Stop)
        with client.chat.completions.stream(**ASK, response_format=Stop) as stream:
            stream.get_final_completion()
        client.chat.completions.parse(**ASK, tools=[openai.pydantic_function_tool(Stop)])
    assert witness.saw_only_its_own_thread()


def test_so_do_the_key_function_and_every_kind_of_hook(monkeypatch):
    # A busy machine may take longer than the default to read a reply's end, without which no connection is kept.
    monkeypatch.setattr("jsonrail._wrap._connection._DRAIN_SECONDS", 30)
    key, request, response, attempt, retry = witnesses = [Witness() for _ in range(5)]
    with ScriptedServer(BUSY, "ok") as server:
        own = openai.OpenAI(
            base_url=server.base_url,
            api_key=lambda: key("k"),
            http_client=openai.DefaultHttpxClient(event_hooks={"request": [request], "response": [response]}),
            **{"on_retry": retry} if HAS_OBSERVERS else {},
        )
        with wrap(own, on_attempt=attempt) as client:
            for _ in range(2):
                client.chat.completions.create(**ASK)
                gc.collect()
    assert all(witness.saw_only_its_own_thread() for witness in witnesses[: 5 if HAS_OBSERVERS else 4])
    assert server.requests[-2].connection == server.requests[-1].connection


def test_a_deadline_ends_a_hook_that_reads_an_endless_body():
    hooks = {"response": [lambda response: response.read()]}
    with ScriptedServer(Reply("a", tail="a", delay=0.01, lasts=600)) as server:
        own = openai.OpenAI(
            base_url=server.base_url, api_key="k", http_client=openai.DefaultHttpxClient(event_hooks=hooks)
        )
        with wrap(own, timeouts=Timeouts(total=0.5)) as client, pytest.raises(openai.APITimeoutError):
            client.chat.completions.create(**ASK)


def test_a_key_from_a_function_is_kept_out_of_errors():
    with ScriptedServer(Reply(status=401, error="Wrong key sk-from-a-function")) as server:
        client = wrap(openai.OpenAI(base_url=server.base_url, api_key=lambda: "sk-from-a-function"))
        with client, pytest.raises(openai.AuthenticationError) as raised:
            client.chat.completions.create(**ASK)
    assert "from-a-function" not in str(raised.value)


PATCHED_LATE = """
    import sys, warnings, anyio, openai
    from jsonrail import wrap
    anyio.run(anyio.sleep, 0)
    client = wrap(openai.OpenAI(base_url=sys.argv[1], api_key="k"))
    import gevent.monkey
    warnings.simplefilter("ignore", gevent.monkey.MonkeyPatchWarning)
    gevent.monkey.patch_all()

    def ask():
        return client.chat.completions.create(model="m", messages=[]).choices[0].message.content

    print(*[each.get() for each in [gevent.spawn_later(number / 200, ask) for number in range(20)]])
"""


def test_it_works_where_gevent_patches_after_the_imports_as_under_preload():
    with ScriptedServer(Reply("ok", chunk=1, delay=0.01)) as server:
        assert run_program(PATCHED_LATE, server.base_url) == ["ok"] * 20
