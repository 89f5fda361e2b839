"""Right arguments on the Berkeley Function Calling Leaderboard's simple questions, by model and whitespace policy.

python -m tests.benchmarks.local_accuracy [--model ID ...] [--whitespace POLICY ...] [--questions N]
"""

import argparse
import re
import time
from collections import Counter, defaultdict
from typing import get_args

import anyio

from jsonrail import Client, Local, OutputError, Timeouts
from jsonrail.backends._local._config import Whitespace
from jsonrail.backends._local.decoding._compile import GrammarCompiler
from tests.local.driving import decode_steps, engine_of, together, watch
from tests.support import needs

AT_ONCE = 8
MAX_TOKENS = 160
TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def schema_of(parameter):
    """The corpus writes its types as Python does."""
    schema = {key: parameter[key] for key in ("description", "enum", "required") if key in parameter}
    if parameter["type"] != "any":
        schema = {"type": TYPES.get(parameter["type"], parameter["type"]), **schema}
    if "items" in parameter:
        schema["items"] = schema_of(parameter["items"])
    if "properties" in parameter:
        schema["properties"] = {name: schema_of(member) for name, member in parameter["properties"].items()}
        schema["additionalProperties"] = False
    return schema


def matches(value, wanted):
    """As on the leaderboard, case, spaces and punctuation in strings do not count."""
    if isinstance(wanted, dict):
        return isinstance(value, dict) and set(value) <= set(wanted) and all(verdicts(value, wanted))
    if isinstance(wanted, list):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(matches, value, wanted))
    if isinstance(wanted, str) and isinstance(value, str):
        return re.sub(r"[ ,./\-_*^]", "", value).lower() == re.sub(r"[ ,./\-_*^]", "", wanted).lower()
    return value == wanted and isinstance(value, bool) == isinstance(wanted, bool)


def verdicts(arguments, accepted):
    """One for each argument. An empty string among its answers means that it may be left out."""
    return [
        any(matches(arguments[name], answer) for answer in answers) if name in arguments else "" in answers
        for name, answers in accepted.items()
    ]


async def score(client, question):
    (function,) = question["function"]
    (accepted,) = question["ground_truth"][0].values()
    system = f"Give the arguments for the function {function['name']}. {function['description']}"
    messages = [{"role": "system", "content": system}, *question["question"][0]]
    try:
        result = await client.generate(messages, schema_of(function["parameters"]))
    except OutputError as error:
        return Counter(arguments=len(accepted), tokens=error.attempts[0].usage.output_tokens)
    return Counter(
        arguments=len(accepted),
        tokens=result.usage.output_tokens,
        valid=1,
        right_arguments=sum(verdicts(result.value, accepted)),
        right_calls=int(matches(result.value, accepted)),
    )


async def measure(model, policies, questions):
    local = Local(model, max_batch=AT_ONCE)
    client = Client(local, max_tokens=MAX_TOKENS, max_attempts=1, timeouts=Timeouts(None, None, None))
    engine = await engine_of(local)
    vocabulary = engine.compiler.compile(None).vocabulary
    passes, totals = watch(engine.runner), defaultdict(Counter)
    start = time.process_time()
    for first in range(0, len(questions), AT_ONCE):
        # The policies take turns on one engine, so that each prompt is computed once.
        for policy in policies:
            engine.compiler = GrammarCompiler(vocabulary, policy)
            passes.clear()
            for counts in await together(*(score(client, each) for each in questions[first : first + AT_ONCE])):
                if isinstance(counts, Exception):
                    raise counts
                totals[policy].update(counts)
            totals[policy]["steps"] += decode_steps(passes)
    await client.aclose()
    count = len(questions)
    print(f"\n{model}: {count} questions, {(time.process_time() - start) / count:.1f} s of CPU each")
    print("| Whitespace | Valid replies | Right arguments | Right calls | Tokens a reply | Steps a reply |")
    for policy, total in totals.items():
        print(
            f"| {policy} | {total['valid']} | {total['right_arguments']}/{total['arguments']} "
            f"| {total['right_calls']} | {total['tokens'] / count:.1f} | {total['steps'] / count:.1f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", default=[Local().model])
    parser.add_argument("--whitespace", nargs="+", choices=get_args(Whitespace), default=get_args(Whitespace))
    parser.add_argument("--questions", type=int, default=200, help="how many, taken at a fixed stride")
    arguments = parser.parse_args()
    questions = needs.corpus("gorilla-simple")
    questions = questions[:: max(len(questions) // arguments.questions, 1)][: arguments.questions]
    for model in arguments.model:
        anyio.run(measure, model, arguments.whitespace, questions)


if __name__ == "__main__":
    main()
