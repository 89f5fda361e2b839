import contextlib
import inspect

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from jsonrail import wrap
from jsonrail.testing import ScriptedServer


async def done(value):
    """Lets one test drive both the async and the blocking client."""
    return await value if inspect.isawaitable(value) else value


async def each(stream):
    if hasattr(stream, "__aiter__"):
        async for entry in stream:
            yield entry
    else:
        for entry in stream:
            yield entry


@contextlib.asynccontextmanager
async def inside(manager):
    async with contextlib.AsyncExitStack() as stack:
        is_async = hasattr(manager, "__aenter__")
        yield await stack.enter_async_context(manager) if is_async else stack.enter_context(manager)


@pytest.fixture(params=[openai.AsyncOpenAI, openai.OpenAI], ids=["async", "blocking"])
async def serve(request):
    """Starts a scripted server, and gives it with a wrapped client."""
    async with contextlib.AsyncExitStack() as stack:

        def start(*replies, speaking="generic", **options):
            server = stack.enter_context(ScriptedServer(*replies, dialect=speaking))
            client = request.param(
                base_url=server.base_url, api_key="sk-test-secret-key", default_headers={"x-team": "a"}
            )
            stack.push_async_callback(lambda: done(client.close()))
            return server, wrap(client, **{"backoff": 0, **options})

        yield start


async def accumulated(request):
    """The completion that the package makes of a stream. Its older `stream` helpers take only strict tools."""
    state = ChatCompletionStreamState()
    async for chunk in each(await done(request)):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot
