"""What `Nearest` adds to a prompt's CPU time, as its pool grows: python -m tests.benchmarks.nearest

The pools are the corpus's receipts, repeated with other digits. The prompts are receipts that are in no pool.
"""

import json
import random
import re
import time

import anyio

from jsonrail import Client, Nearest
from jsonrail.testing import ScriptedBackend
from tests.benchmarks.evidence_data import receipts


async def milliseconds_a_prompt(examples, rows, **options):
    """The scripted model gives each row its label."""
    client = Client(ScriptedBackend(lambda request: json.dumps(row.value)), examples=examples, **options)
    started = time.process_time()
    for row in rows:
        await client.generate(row.text, row.schema)
    return (time.process_time() - started) / len(rows) * 1000


async def main():
    chance = random.Random(0)
    labelled, asked = receipts("tune", 200), receipts("report", 100)
    fixed = [(row.text, row.value) for row in labelled[:2]]
    await milliseconds_a_prompt(fixed, asked, evidence=True)
    for evidence in (False, True):
        later = await milliseconds_a_prompt(fixed, asked, evidence=evidence)
        print(f"Two fixed examples, {evidence=}: {later:.1f} ms a call")
    for size in (100, 1_000, 10_000):
        rows = chance.choices(labelled, k=size)
        pool = Nearest([(re.sub(r"\d", lambda _: str(chance.randrange(10)), row.text), row.value) for row in rows])
        for evidence in (False, True):
            first = await milliseconds_a_prompt(pool, asked[:1], evidence=evidence)
            later = await milliseconds_a_prompt(pool, asked, evidence=evidence)
            print(f"A pool of {size}, {evidence=}: {later:.1f} ms a call, and {first:.0f} ms for the first")


if __name__ == "__main__":
    anyio.run(main)
