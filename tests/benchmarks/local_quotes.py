"""Copying sentences that hold quotation marks into a JSON string, with one worked example in the prompt.

python -m tests.benchmarks.local_quotes [MODEL ...]
"""

import json
import sys
from collections import Counter

import anyio

from jsonrail import Local
from tests.local.driving import ask, record, together
from tests.support import needs
from tests.support.cases import QUOTES

EXAMPLES = {"plain": "The weather is nice today.", "quoted": 'The note said "back soon" in pencil.'}


def judge(sentence, reply):
    if isinstance(reply, Exception) or reply.finish != "stop":
        return "failed", reply
    copy = json.loads(reply.text)["sentence"]
    if copy == sentence:
        return "exact", copy
    is_cut = sentence.startswith(copy) and sentence[len(copy) :].lstrip().startswith('"')
    return "cut" if is_cut else "changed", copy


async def copy_quotes(local, example=EXAMPLES["plain"]):
    shared = [
        {"role": "system", "content": "Copy the user's sentence exactly into the JSON field."},
        {"role": "user", "content": example},
        {"role": "assistant", "content": json.dumps({"sentence": example})},
    ]
    constraint = record(sentence="string")
    calls = [ask(local, [*shared, {"role": "user", "content": each}], constraint, max_tokens=60) for each in QUOTES]
    return list(map(judge, QUOTES, await together(*calls)))


async def main(models):
    for model in models:
        local = Local(model)
        for name, example in EXAMPLES.items():
            verdicts = await copy_quotes(local, example)
            print(f"{model}, {name} example: {dict(Counter(verdict for verdict, _ in verdicts))}")
            for verdict, copy in verdicts:
                if verdict != "exact":
                    print(f"    {verdict}: {copy}")
        await local.aclose()


if __name__ == "__main__":
    anyio.run(main, sys.argv[1:] or [needs.MODEL, needs.MODEL.replace("135M", "360M")])
