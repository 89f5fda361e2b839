"""Act on each item of a list while the model is still writing the next.

python examples/stream_items.py [BACKEND]
"""

import asyncio
import sys

from pydantic import BaseModel, Field

from jsonrail import Client


class Line(BaseModel):
    product: str
    quantity: int


class Order(BaseModel):
    lines: list[Line] = Field(min_length=1, max_length=10)


async def main() -> None:
    prompt = "List the lines of this order: 3 hammers, 12 hinges and 2 ladders."
    async with Client(*sys.argv[1:]) as client, client.stream(prompt, Order) as stream:
        async for line in stream.items("/lines", Line):
            print(f"{line.quantity:>3} x {line.product}")


asyncio.run(main())
