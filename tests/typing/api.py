"""Exists to be type-checked: the types that users' editors infer must not regress."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Unpack, assert_type

from openai import AsyncAzureOpenAI, OpenAI
from pydantic import BaseModel

from jsonrail import (
    Choice,
    Client,
    File,
    Guard,
    JsonrailError,
    Options,
    Regex,
    Remote,
    Result,
    Step,
    SyncClient,
    Tag,
    Tagged,
    TaggedText,
    Task,
    ToolCall,
    Tools,
    wrap,
)


class Character(BaseModel):
    name: str


@dataclass
class Point:
    x: int


async def calls(client: Client, schema: dict[str, Any]) -> None:
    assert_type(await client.structured("", Character, temperature=0), Character)
    assert_type(await client.structured("", list[Point]), list[Point])
    assert_type(await client.structured("", Literal["a", "b"]), Literal["a", "b"])
    assert_type(await client.structured("", Point | None), Point | None)
    assert_type(await client.structured("", Regex("a")), str)
    assert_type(await client.structured("", Choice("a")), str)
    assert_type(await client.structured("", Tagged(Tag("<a>", Point, "</a>"))), TaggedText)
    assert_type(await client.structured([{"role": "user", "content": ""}], schema), Any)
    assert_type(await client.generate("", Character), Result[Character])
    assert_type(await client.map([""], Character), list[Result[Character] | JsonrailError])
    async with client.stream("", Character) as stream:
        assert_type((await stream.result()).value, Character)
    await client.structured("", Character, temprature=0)  # type: ignore[call-overload]


async def passed_on(client: Client, **options: Unpack[Options]) -> None:
    shared: Options = {"temperature": 0, "system": [{"type": "text", "text": ""}]}
    assert_type(await client.structured(["", File(b"", "image/png")], Character, **shared), Character)
    assert_type(await client.structured("", Character, **options), Character)
    Remote("m", dialect="vllm")
    Remote("m", dialect="vlm")  # type: ignore[arg-type]


async def checks(client: Client, blocking: SyncClient) -> None:
    def is_near(point: Point) -> bool:
        return point.x < 3

    assert_type(await client.structured("", Point, check=is_near), Point)
    assert_type(await client.structured("", Point, check=bool), Point)
    blocking.map([""], Character, check=is_near)  # type: ignore[arg-type]
    await client.structured("", Character, check=is_near)  # type: ignore[arg-type]


async def streams(client: Client, blocking: SyncClient, schema: dict[str, Any]) -> None:
    async with client.stream("", list[Point]) as stream:
        assert_type(await anext(stream.partials()), Any)
        assert_type(await anext(stream.partials(typed=True)), list[Point])
        assert_type(await anext(stream.items()), Any)
        assert_type(await anext(stream.items("", Point)), Point)
        assert_type(await anext(stream.items("", Point | Character)), Point | Character)
    with blocking.stream("", Character) as blocking_stream:
        assert_type(next(blocking_stream.partials(typed=True)), Character)
        assert_type(next(blocking_stream.items("/points", Point)), Point)


async def tools(client: Client, schema: dict[str, Any]) -> None:
    assert_type(await client.structured("", Tools(Point)), Step[str])
    assert_type(await client.structured("", Tools(Point, schema, answer=None)), Step[None])
    assert_type(await client.structured("", Tools(Point, answer=list[Point])), Step[list[Point]])
    assert_type(await client.structured("", Tools(Point, answer=schema)), Step[Any])
    assert_type(await client.structured("", Tools(Point, answer=Point | Character)), Step[Point | Character])
    result = await client.generate("", Tools(blocking, answer=Character))
    assert_type(result.value.answer, Character | None)
    assert_type(result.value.calls, tuple[ToolCall, ...])
    await client.generate([*result.messages, *(call.reply(1) for call in result.value.calls)], Character)


async def tasks(client: Client) -> None:
    inputs = (Task(["Read this.", Path("scan.pdf")], id=number, context={}) for number in range(3))
    assert_type(await client.map(inputs, Point, store=Path("run.jsonl")), list[Result[Point] | JsonrailError])
    Task("", temprature=0)  # type: ignore[call-arg]


def blocking(client: SyncClient) -> None:
    assert_type(client.structured("", Character), Character)
    assert_type(Guard(Character).finish(), Character)
    assert_type(wrap(OpenAI()), OpenAI)
    assert_type(wrap(AsyncAzureOpenAI(azure_endpoint="")), AsyncAzureOpenAI)
