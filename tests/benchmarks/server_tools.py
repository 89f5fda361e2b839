"""Tool calls on the Berkeley Function Calling Leaderboard's questions, on four live servers.

python -m tests.benchmarks.server_tools [--servers NAME ...] [--questions N] [--show]

Each server runs granite-4.0-350m with its own tool calling, and gets one greedy attempt at each question. The replies
are scored as in `local_tools`. vLLM and SGLang are those that `nox -s servers` has installed in JSONRAIL_SERVERS.
"""

import argparse
import random
from collections import Counter
from functools import partial

import anyio

from tests.benchmarks.local_tools import MAX_TOKENS, calls_by_jsonrail, is_right
from tests.support import needs, servers
from tests.support.granite import OLLAMA_TEMPLATE, granite_as_llama
from tests.support.live import at, client_of

STARTERS = {
    "llamacpp": partial(servers.run_llama_server, slots=1),
    "ollama": partial(servers.run_ollama, template=OLLAMA_TEMPLATE, stop="<|end_of_text|>"),
    "vllm": partial(servers.run_slow_server, "vllm"),
    "sglang": partial(servers.run_slow_server, "sglang"),
}
#: Ollama penalises repeated tokens by default, and the others do not.
EXTRA_BODIES = {"ollama": {"options": {"repeat_penalty": 1}}}


async def measure(server, questions, show):
    total, attempts = Counter(), []
    remote = at(server, extra_body=EXTRA_BODIES.get(server.name))
    async with client_of(remote, max_tokens=MAX_TOKENS, max_attempts=1, on_attempt=attempts.append) as client:
        for question in questions:
            calls = await calls_by_jsonrail(client, question)
            right = is_right(calls, question["ground_truth"])
            total.update(right=int(right), valid=int(calls is not None), full=int(attempts[-1].mode == "full"))
            if show and not right:
                print(f"    {question['id']}: {calls or attempts[-1].error or attempts[-1].text}", flush=True)
    print(f"| {server.name} | {total['valid']} | {total['right']} | {total['full']} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", nargs="+", choices=list(STARTERS), default=list(STARTERS))
    parser.add_argument("--questions", type=int, default=12, help="how many, as a seeded sample")
    parser.add_argument("--show", action="store_true", help="print each reply that is not right")
    arguments = parser.parse_args()
    questions = random.Random(0).sample(needs.corpus("gorilla-tools"), arguments.questions)
    print("Questions by the number of right calls:", dict(Counter(len(each["ground_truth"]) for each in questions)))
    print("| Server | Valid | Right | In the mode `full` |")
    for name in arguments.servers:
        with STARTERS[name](granite_as_llama()) as server:
            anyio.run(measure, server, questions, arguments.show)


if __name__ == "__main__":
    main()
