"""Tool calls on the Berkeley Function Calling Leaderboard's questions, against transformers' `generate`.

python -m tests.benchmarks.local_tools [--model ID] [--questions N] [--skip N] [--cache FILE] [--show]

Both use the model's own tool template, greedy decoding, float32 and batches of eight. A reply is right if its calls
match the accepted ones in any order. For some questions, no call is right.
"""

import argparse
import json
import random
import re
from collections import defaultdict
from itertools import permutations
from pathlib import Path

import anyio
import jsonschema
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from jsonrail import Client, Local, OutputError, Timeouts, Tools
from tests.benchmarks.local_accuracy import TYPES, matches
from tests.local.driving import together
from tests.support import needs

MAX_TOKENS = 400
AT_ONCE = 8


def with_json_types(parameter):
    """The corpus's schema as it is written, but for the names of its types, which are Python's."""
    schema = {**parameter, "type": TYPES.get(parameter["type"], parameter["type"])}
    if schema["type"] == "any":
        del schema["type"]
    if "items" in schema:
        schema["items"] = with_json_types(schema["items"])
    if "properties" in schema:
        schema["properties"] = {name: with_json_types(member) for name, member in schema["properties"].items()}
    return schema


def tools_of(question):
    return [
        {"type": "function", "function": {**function, "parameters": with_json_types(function["parameters"])}}
        for function in question["function"]
    ]


def sample_by_kind(count, skip):
    kinds = defaultdict(list)
    for question in needs.corpus("gorilla-tools"):
        kinds[question["id"].rpartition("_")[0]].append(question)
    return {kind: random.Random(0).sample(found, len(found))[skip : skip + count] for kind, found in kinds.items()}


async def calls_by_jsonrail(client, question):
    """Pairs of a name and arguments, or None if the reply was invalid."""
    try:
        step = await client.structured(question["question"][0], Tools(*tools_of(question)))
    except OutputError:
        return None
    return [(call.name, call.arguments) for call in step.calls]


def replies_by_generate(name, questions, cache):
    """The reply to each question, by its id. They do not depend on jsonrail, so `cache` keeps them between runs."""
    replies = json.loads(cache.read_text()) if cache and cache.exists() else {}
    missing = [question for question in questions if question["id"] not in replies]
    if not missing:
        return replies
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    prompts = {
        question["id"]: tokenizer.apply_chat_template(
            question["question"][0], tools=tools_of(question), add_generation_prompt=True, tokenize=False
        )
        for question in missing
    }
    ids = sorted(prompts, key=lambda id_: len(prompts[id_]))
    for first in range(0, len(ids), AT_ONCE):
        batch = ids[first : first + AT_ONCE]
        inputs = tokenizer([prompts[id_] for id_ in batch], padding=True, add_special_tokens=False, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)[:, inputs["input_ids"].shape[1] :]
        for id_, text in zip(batch, tokenizer.batch_decode(tokens), strict=True):
            replies[id_] = text.partition(tokenizer.eos_token)[0]
        if cache:
            cache.write_text(json.dumps(replies))
    return replies


def calls_in(reply, question):
    """The calls of a model that writes them as JSON in <tool_call> tags, or None if one of them is invalid."""
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools_of(question)}
    calls = []
    try:
        for text in re.findall(r"<tool_call>(.*?)(?:</tool_call>|\Z)", reply, re.DOTALL):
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


async def measure(name, kinds, cache, show):
    local = Local(name, device="cpu", dtype="float32", max_batch=AT_ONCE)
    print("| Kind | Questions | Right by jsonrail | Invalid | Right by `generate` | Invalid |")
    async with Client(local, max_tokens=MAX_TOKENS, max_attempts=1, timeouts=Timeouts(None, None, None)) as client:
        for kind, questions in kinds.items():
            replies = replies_by_generate(name, questions, cache)
            theirs = [calls_in(replies[question["id"]], question) for question in questions]
            ours = await together(*(calls_by_jsonrail(client, question) for question in questions))
            for question, our_calls, their_calls in zip(questions, ours, theirs, strict=True):
                if isinstance(our_calls, Exception):
                    raise our_calls
                if show and our_calls != their_calls:
                    print(f"    {question['id']}: {our_calls}, but `generate` wrote {replies[question['id']]!r}")
            cells = [kind, len(questions)]
            for calls in (ours, theirs):
                cells += [sum(map(is_right, calls, (each["ground_truth"] for each in questions))), calls.count(None)]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=Local().model)
    parser.add_argument("--questions", type=int, default=32, help="how many of each kind, as a seeded sample")
    parser.add_argument("--skip", type=int, default=0, help="leave out this many first, to tune on other questions")
    parser.add_argument("--cache", type=Path, help="a file that keeps the replies of `generate` with this model")
    parser.add_argument("--show", action="store_true", help="print each question on which the two differ")
    arguments = parser.parse_args()
    kinds = sample_by_kind(arguments.questions, arguments.skip)
    anyio.run(measure, arguments.model, kinds, arguments.cache, arguments.show)


if __name__ == "__main__":
    main()
