"""Tool calls on the Berkeley Function Calling Leaderboard's questions, against transformers' `generate`.

python -m tests.benchmarks.local_tools [--model ID] [--questions N] [--show]

Both use the model's own tool template, greedy decoding, float32 and one request at a time, and they take turns.
A reply is right if its calls match the accepted ones in any order. For some questions, no call is right.
"""

import argparse
import json
import random
import re
import time
from collections import Counter, defaultdict
from itertools import permutations

import anyio
import jsonschema
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from jsonrail import Client, Local, OutputError, Timeouts, Tools
from jsonrail.backends._local._backend import DEFAULT_MODEL
from tests.benchmarks.local_accuracy import matches, schema_of
from tests.support import needs

MAX_TOKENS = 400


def tools_of(question):
    functions = [{**function, "parameters": schema_of(function["parameters"])} for function in question["function"]]
    return [{"type": "function", "function": function} for function in functions]


async def calls_by_jsonrail(client, question):
    """Pairs of a name and arguments, or None if the reply was invalid."""
    try:
        step = await client.structured(question["question"][0], Tools(*tools_of(question)))
    except OutputError:
        return None
    return [(call.name, call.arguments) for call in step.calls]


def calls_by_generate(model, tokenizer, question):
    """The same, for a model that writes its calls as JSON in <tool_call> tags."""
    tools = tools_of(question)
    inputs = tokenizer.apply_chat_template(
        question["question"][0], tools=tools, add_generation_prompt=True, return_tensors="pt"
    )
    tokens = model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    calls = []
    try:
        for text in re.findall(r"<tool_call>(.*?)(?:</tool_call>|\Z)", tokenizer.decode(tokens), re.DOTALL):
            call = json.loads(text)
            jsonschema.validate(call["arguments"], schemas[call["name"]])
            calls.append((call["name"], call["arguments"]))
    except (ValueError, KeyError, TypeError, jsonschema.ValidationError):
        return None
    return calls


def is_right(calls, accepted):
    def fits(call, answers):
        name, arguments = call
        return name in answers and matches(arguments, answers[name])

    if calls is None or len(calls) != len(accepted):
        return False
    return any(all(map(fits, order, accepted)) for order in permutations(calls))


async def measure(name, questions, show):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(name)
    local, totals = Local(name, device="cpu", dtype="float32"), defaultdict(Counter)
    async with Client(local, max_tokens=MAX_TOKENS, max_attempts=1, timeouts=Timeouts(None, None, None)) as client:
        await client.load()
        for question in questions:
            for contender in ("jsonrail", "generate"):
                start = time.process_time()
                if contender == "jsonrail":
                    calls = await calls_by_jsonrail(client, question)
                else:
                    calls = calls_by_generate(model, tokenizer, question)
                seconds, right = time.process_time() - start, is_right(calls, question["ground_truth"])
                totals[contender].update(right=int(right), invalid=int(calls is None), seconds=seconds)
                if show and not right:
                    print(f"    {contender} on {question['id']}: {calls}", flush=True)
    print(f"{name}: {len(questions)} questions\n| Contender | Right | Invalid | CPU time a question |")
    for contender, total in totals.items():
        print(f"| {contender} | {total['right']} | {total['invalid']} | {total['seconds'] / len(questions):.1f} s |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--questions", type=int, default=60, help="how many, as a seeded sample")
    parser.add_argument("--show", action="store_true", help="print each reply that is not right")
    arguments = parser.parse_args()
    questions = random.Random(0).sample(needs.corpus("gorilla-tools"), arguments.questions)
    anyio.run(measure, arguments.model, questions, arguments.show)


if __name__ == "__main__":
    main()
