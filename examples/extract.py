"""Extract a typed record from text.

python examples/extract.py                      # the bundled engine
python examples/extract.py openai:gpt-5.4-mini   # or any other backend
"""

import asyncio
import sys
from datetime import date
from decimal import Decimal

from pydantic import BaseModel

from jsonrail import Client


class Receipt(BaseModel):
    shop: str
    day: date
    total: Decimal


async def main() -> None:
    async with Client(*sys.argv[1:]) as client:
        result = await client.generate("Corner Books, 2026-03-14. Two novels and a map. Total: 41.50", Receipt)
    print(repr(result.value))
    print(f"{len(result.attempts)} request(s), {result.usage.total_tokens} tokens, {result.timings.total:.1f} s")


asyncio.run(main())
