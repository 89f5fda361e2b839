"""A backend of one's own, written with the public names alone."""

import anyio
import pytest

from jsonrail import Abandoned, Client, FirstTokenTimeout, InvalidOutput, ServerError, Timeouts
from jsonrail.backends import Backend, Delta, JsonSchema, Profile
from jsonrail.testing import Reply, ScriptedBackend
from tests.support.models import GOOD, HERO, Hero

pytestmark = pytest.mark.anyio


class Mine(Backend):
    name = "mine"

    def __init__(self, *outcomes):
        self.outcomes = list(outcomes)
        self.requests = []

    async def stream(self, request):
        self.requests.append(request)
        outcome = self.outcomes.pop(0)
        if isinstance(outcome, Exception):
            raise outcome
        yield Delta(text=outcome, finish="stop")


async def test_a_name_and_one_method_make_a_backend_that_enforces_nothing():
    backend = Mine(GOOD)
    result = await Client(backend).generate("Go", Hero)
    [request] = backend.requests
    assert (result.value, result.attempts[0].backend, request.constraint) == (HERO, "mine", None)
    assert '"armor"' in request.messages[-1]["content"]


async def test_a_profile_chooses_the_constraint_and_the_schema_rules():
    class Strict(Mine):
        async def profile(self):
            return Profile("openai", frozenset({JsonSchema}))

    backend = Strict('{"value": [1]}')
    assert await Client(backend).structured("Go", list[int]) == [1]
    assert backend.requests[0].constraint.schema["type"] == "object"


async def test_a_server_error_is_retried_and_a_bug_is_not():
    assert await Client(Mine(ServerError("Busy.", retryable=True), GOOD), backoff=0).structured("Go", Hero) == HERO
    with pytest.raises(KeyError):
        await Client(Mine(KeyError("bug"), GOOD)).structured("Go", Hero)


async def test_deadlines_hold_for_a_backend_that_sends_only_empty_deltas():
    class Idle(Backend):
        name = "idle"

        async def stream(self, request):
            while True:
                await anyio.sleep(0.01)
                yield Delta()

    with pytest.raises(FirstTokenTimeout):
        await Client(Idle(), timeouts=Timeouts(first_token=0.1), max_attempts=1).structured("Go", Hero)


STALLS = Reply('["a", "b', fault="stall")


async def test_a_stream_that_is_left_early_is_reported_to_the_hook():
    seen = []
    async with Client(ScriptedBackend(STALLS), on_attempt=seen.append).stream("Go", list[str]) as stream:
        await anext(stream.events())
    assert [type(attempt.error) for attempt in seen] == [Abandoned]
    assert seen[0].text.startswith('["a')


async def test_a_cancelled_request_is_reported_to_an_async_hook():
    seen, backend = [], ScriptedBackend(STALLS)

    async def hook(attempt):
        await anyio.sleep(0)
        seen.append(attempt)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(Client(backend, on_attempt=hook).structured, "Go", list[str])
        await anyio.wait_all_tasks_blocked()
        tasks.cancel_scope.cancel()
    assert ([type(attempt.error) for attempt in seen], backend.open_streams) == ([Abandoned], 0)


@pytest.mark.parametrize("hook", [lambda attempt: anyio.sleep_forever(), lambda attempt: 1 / 0])
async def test_a_bad_hook_does_not_undo_a_cancellation(hook):
    with anyio.move_on_after(0.2) as scope:
        await Client(ScriptedBackend(STALLS), on_attempt=hook).structured("Go", list[str])
    assert scope.cancelled_caught


async def test_a_request_is_reported_once_when_the_stream_is_left_between_attempts():
    seen, backend = [], ScriptedBackend("[1]", '["a"]')
    async with Client(backend, on_attempt=seen.append).stream("Go", list[str]) as stream:
        await anext(stream.events())
    assert len(seen) == len(backend.requests) == 1
    assert isinstance(seen[0].error, InvalidOutput)
