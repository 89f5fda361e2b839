"""Run a batch on the local engine, where concurrent calls share each forward pass.

python examples/local_gpu.py [--device cpu] [--model HUB_ID_OR_FOLDER]
"""

import argparse
import asyncio
import time

from pydantic import BaseModel

from jsonrail import Client, Local, Result


class Shipment(BaseModel):
    crates: int
    city: str


async def main(model: str, device: str) -> None:
    prompts = [f"Send {10 + n} crates to {city}." for n, city in enumerate(["Oslo", "Lima", "Accra", "Hanoi"] * 4)]
    async with Client(Local(model, device=device)) as client:
        await client.load()
        started = time.perf_counter()
        outcomes = await client.map(prompts, Shipment, concurrency=16)
        print(f"{len(prompts)} prompts in {time.perf_counter() - started:.1f} s")
    for outcome in outcomes:
        print(outcome.value if isinstance(outcome, Result) else outcome)


parser = argparse.ArgumentParser()
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
parser.add_argument("--device", default="cuda")
asyncio.run(main(**vars(parser.parse_args())))
