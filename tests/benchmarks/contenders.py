"""jsonrail and its peers, each streaming one typed value with partial results on, and a server for them to call.

A contender is a context manager that gives `call(prompt, output)`. Each gets every deadline that its documentation
offers, and no retries.
"""

import multiprocessing
import os
import platform
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version
from pathlib import Path

from jsonrail import Client, Remote
from jsonrail.testing import ScriptedServer

MODEL = "scripted"


@asynccontextmanager
async def jsonrail(base_url, timeouts, dialect="generic"):
    async def call(prompt, output):
        async with client.stream(prompt, output) as stream:
            async for _ in stream.partials():
                pass
            return (await stream.result()).value

    async with Client(Remote(MODEL, base_url=base_url, dialect=dialect), timeouts=timeouts, max_attempts=1) as client:
        yield call


def _openai_client(base_url, timeouts):
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=base_url, api_key="none", timeout=timeouts.between_tokens, max_retries=0)


@asynccontextmanager
async def openai(base_url, timeouts, dialect=None):
    async def call(prompt, output):
        messages = [{"role": "user", "content": prompt}]
        async with client.chat.completions.stream(model=MODEL, messages=messages, response_format=output) as stream:
            message = (await stream.get_final_completion()).choices[0].message
        if message.parsed is None:
            raise ValueError(message.refusal or "no value")
        return message.parsed

    async with _openai_client(base_url, timeouts) as client:
        yield call


@asynccontextmanager
async def instructor(base_url, timeouts, dialect=None):
    from instructor import Mode, from_openai

    async def call(prompt, output):
        messages, last = [{"role": "user", "content": prompt}], None
        async for partial in patched.create_partial(
            model=MODEL, messages=messages, response_model=output, max_retries=0, timeout=timeouts.between_tokens
        ):
            last = partial
        # A partial can lack fields, so a careful caller validates the last one.
        return output.model_validate(last.model_dump())

    async with _openai_client(base_url, timeouts) as client:
        patched = from_openai(client, mode=Mode.JSON_SCHEMA)
        yield call


@asynccontextmanager
async def pydantic_ai(base_url, timeouts, dialect=None):
    from pydantic_ai import Agent, NativeOutput
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def call(prompt, output):
        async with agent.run_stream(prompt, output_type=NativeOutput(output)) as run:
            async for _ in run.stream_output():
                pass
            return await run.get_output()

    settings = {
        "timeout": timeouts.between_tokens,
        "first_event_timeout": timeouts.first_token,
        "request_timeout": timeouts.total,
    }
    async with _openai_client(base_url, timeouts) as client:
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client))
        agent = Agent(model, model_settings=settings, retries=0)
        yield call


PEERS = {"openai": openai, "instructor": instructor, "pydantic-ai": pydantic_ai}


@contextmanager
def server_process(answer):
    """A `ScriptedServer` whose CPU time is not ours. Gives its URL, and a function for its peak of open replies."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(answer, theirs), daemon=True)
    process.start()

    def peak():
        ours.send("peak")
        return ours.recv()

    try:
        yield ours.recv(), peak
    finally:
        process.kill()
        process.join()


def _serve(answer, pipe):
    with ScriptedServer(answer) as server:
        pipe.send(server.base_url)
        peak = 0
        while True:
            peak = max(peak, server.open_connections)
            if pipe.poll(0.05):
                pipe.recv()
                pipe.send(peak)
                peak = 0


def setting(peers=()):
    """The processor and the versions, to print beside the figures."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    processor = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.processor())
    packages = [f"{name} {version(name.replace('-ai', '-ai-slim'))}" for name in ("httpx", *peers)]
    return ", ".join([f"{processor}, {os.cpu_count()} cores", f"Python {platform.python_version()}", *packages])


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
