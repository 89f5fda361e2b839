"""Tool calls on the Berkeley Function Calling Leaderboard's questions, against the same model without a mask.

python -m tests.benchmarks.local_tools [--model ID] [--questions N] [--kind KIND ...] [--generate] [--show]

Both use the model's own tool template, greedy decoding and float32. A reply is right if its calls match the accepted
ones in any order. For some questions, no call is right.

The plain replies come from the engine too, since it writes what transformers' `generate` does in a fraction of the
time. With `--generate`, they come from `generate` itself.
"""

import argparse
import json
import random
import re
from collections import Counter
from functools import partial
from itertools import permutations

import anyio
import jsonschema
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from jsonrail import Client, Local, OutputError, Timeouts, Tools
from jsonrail.backends import ToolDefinition
from tests.benchmarks.local_accuracy import TYPES, matches
from tests.local.driving import ask, together
from tests.support import needs

MAX_TOKENS = 400
AT_ONCE = 8
KINDS = ["irrelevance", "multiple", "parallel"]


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


def sample(kind, count):
    questions = [question for question in needs.corpus("gorilla-tools") if question["id"].startswith(kind)]
    return random.Random(0).sample(questions, len(questions))[:count]


async def calls_by_jsonrail(client, question):
    """Pairs of a name and arguments, or None if the reply was invalid."""
    try:
        step = await client.structured(question["question"][0], Tools(*tools_of(question)))
    except OutputError:
        return None
    return [(call.name, call.arguments) for call in step.calls]


def prompt_of(tokenizer, question):
    return tokenizer.apply_chat_template(
        question["question"][0], tools=tools_of(question), add_generation_prompt=True, return_tensors="pt"
    )


async def reply_by_generate(model, tokenizer, question):
    prompt = prompt_of(tokenizer, question)
    tokens = model.generate(**prompt, max_new_tokens=MAX_TOKENS, do_sample=False)
    return tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :])


async def reply_without_mask(local, tokenizer, question):
    tools = [ToolDefinition(**tool["function"]) for tool in tools_of(question)]
    reply = await ask(local, question["question"][0], tools=tools, tool_choice="none", max_tokens=MAX_TOKENS)
    assert reply.usage.input_tokens == prompt_of(tokenizer, question)["input_ids"].shape[1]
    return reply.text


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


async def answers(answer, questions):
    results = await together(*map(answer, questions))
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


async def measure(name, kinds, count, generate, show):
    local, tokenizer = Local(name, device="cpu", dtype="float32"), AutoTokenizer.from_pretrained(name)
    plain_reply = partial(reply_without_mask, local, tokenizer)
    if generate:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        plain_reply = partial(reply_by_generate, model, tokenizer)
    print("| Kind | Questions | Right by jsonrail | Invalid | Right without a mask | Invalid |")
    async with Client(local, max_tokens=MAX_TOKENS, max_attempts=1, timeouts=Timeouts(None, None, None)) as client:
        for kind in kinds:
            questions, total = sample(kind, count), Counter()
            # The two take turns, so that each prompt is still in the prefix cache for the second.
            for first in range(0, len(questions), AT_ONCE):
                batch = questions[first : first + AT_ONCE]
                ours = await answers(partial(calls_by_jsonrail, client), batch)
                for question, calls, reply in zip(batch, ours, await answers(plain_reply, batch), strict=True):
                    plain_calls = calls_in(reply, question)
                    for who, made in (("ours", calls), ("plain", plain_calls)):
                        total[who, "right"] += is_right(made, question["ground_truth"])
                        total[who, "invalid"] += made is None
                    if show and calls != plain_calls:
                        print(f"    {question['id']}: {calls}, but without a mask {reply!r}", flush=True)
            print(f"| {kind} | {len(questions)} |", " | ".join(map(str, total.values())), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=Local().model)
    parser.add_argument("--questions", type=int, default=24, help="how many of each kind, as a seeded sample")
    parser.add_argument("--kind", nargs="+", choices=KINDS, default=KINDS, dest="kinds")
    parser.add_argument("--generate", action="store_true", help="take the plain replies from transformers")
    parser.add_argument("--show", action="store_true", help="print each question on which the two differ")
    arguments = parser.parse_args()
    anyio.run(measure, arguments.model, arguments.kinds, arguments.questions, arguments.generate, arguments.show)


if __name__ == "__main__":
    main()
