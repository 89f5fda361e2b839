"""Ask a server first, and the bundled engine if the server is down or slow.

python examples/failover.py [BASE_URL [SERVED_MODEL [LOCAL_MODEL]]]
"""

import argparse
import asyncio

from pydantic import BaseModel

from jsonrail import Client, Local, Remote, Timeouts


class Capital(BaseModel):
    city: str


async def main(base_url: str, served: str, local: str) -> None:
    async with Client(Remote(served, base_url=base_url), Local(local), timeouts=Timeouts(first_token=30)) as client:
        result = await client.generate("What is the capital of France?", Capital)
    for attempt in result.attempts:
        print(f"{attempt.backend}: {type(attempt.error).__name__ if attempt.error else result.value}")


parser = argparse.ArgumentParser()
parser.add_argument("base_url", nargs="?", default="http://127.0.0.1:8000/v1")
parser.add_argument("served", nargs="?", default="my-model")
parser.add_argument("local", nargs="?", default="ibm-granite/granite-4.0-350m")
asyncio.run(main(**vars(parser.parse_args())))
