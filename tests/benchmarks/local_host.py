"""What a step of the local engine costs the host, in this tree and in the last release, in one run.

The model is a stand-in that behaves as a GPU does: its pass returns at once, and its logits are ready some time later.
Everything else is real: `Client.map`, the default model's tokenizer and chat template, the grammar, the sampler and the
guard. Each tree runs in a process of its own, and the two take turns on the same five-field extractions.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from transformers import AutoTokenizer

import jsonrail
from tests.benchmarks import against_release, contenders
from tests.local.driving import engine_of
from tests.local.extractions import SCHEMA, extractions
from tests.local.tiny import save_tiny
from tests.support import release

TOKENIZER = "ibm-granite/granite-4.0-350m"
#: How many extractions run at once, and how many a tree makes in a round.
BATCHES = {1: 16, 16: 96, 64: 256}


@dataclass
class Logits:
    """Logits that a device is still computing. The sampler begins by asking for them as floats, and then waits."""

    values: torch.Tensor
    ready_at: float

    def float(self):
        time.sleep(max(self.ready_at - time.perf_counter(), 0))
        return self.values

    def __getitem__(self, rows):
        return self.values[rows]


class StandIn:
    """Takes the place of a runner's passes, and wants the right answer to each prompt, token by token."""

    def __init__(self, runner, vocabulary, pass_seconds):
        self.passes = 0
        #: The CPU time that the stand-in itself has taken, which is no part of the host's.
        self.seconds = 0.0
        self._vocabulary = vocabulary
        self._pass_seconds = pass_seconds
        self._slots = [b"" for _ in range(runner.slots)]
        self._offsets = [[0] for _ in range(runner.slots)]
        self._next_tokens = {}
        self._logits = np.zeros((runner.slots * 12, vocabulary.width), dtype=np.float32)
        self._raised = ([], [])
        # These are the settings of the runners on a GPU.
        runner.step_cost, runner.chunk, runner.is_asynchronous = 256.0, 512, True
        runner.forward, runner.copy = self.forward, self.copy

    def learn(self, cases):
        """Note the token that follows each start of each answer. The answer is known by the text before it."""
        self._next_tokens.clear()
        for messages, value in cases:
            answer = json.dumps(value).encode()
            following, offset = {}, 0
            for token in self._vocabulary.encode(answer):
                piece = self._vocabulary.pieces[token]
                following[answer[:offset]] = token
                offset += len(piece)
            self._next_tokens[messages[-1]["content"].encode()] = following

    def forward(self, feeds):
        started, ready_at = time.thread_time(), time.perf_counter() + self._pass_seconds
        tokens = []
        for feed in feeds:
            offsets = self._offsets[feed.slot]
            del offsets[feed.start + 1 :]
            text = self._slots[feed.slot] = self._slots[feed.slot][: offsets[-1]] + self._vocabulary.decode(feed.tokens)
            for token in feed.tokens:
                offsets.append(offsets[-1] + len(self._vocabulary.pieces[token]))
            tokens += [self._next_token(text[: offsets[feed.start + index + 1]]) for index in feed.wanted]
        self._logits[self._raised] = 0
        self._raised = (list(range(len(tokens))), tokens)
        self._logits[self._raised] = 30
        self.passes += 1
        self.seconds += time.thread_time() - started
        return Logits(torch.from_numpy(self._logits[: len(tokens)]), ready_at)

    def copy(self, source, target, length):
        self._slots[target], self._offsets[target] = self._slots[source], self._offsets[source][: length + 1]

    def take_over_picks(self, module):
        """Hand the engine each row's likeliest token, as a GPU does. Only a row whose mask refuses it is searched."""
        search = module.pick_tokens

        def pick_tokens(logits, requests):
            if not isinstance(logits, Logits):
                return search(logits, requests)
            values, picks = logits.float(), []
            for row, (token, request) in enumerate(zip(self._raised[1], requests, strict=True)):
                is_allowed = request.mask is None or request.mask[token >> 3] >> (token & 7) & 1
                picks += [module.Pick(token, token)] if is_allowed else search(values[row : row + 1], [request])
            return picks

        module.pick_tokens = pick_tokens

    def _next_token(self, text):
        """After a wrong draft it goes on as a model would: as the answer does after the same last bytes."""
        _, question, reply = text.rsplit(b"<|end_of_role|>", 2)
        following = self._next_tokens[question.partition(b"<|")[0]]
        if reply in following:
            return following[reply]
        for ending in (reply[-length:] for length in (12, 8, 4, 2)):
            for start, token in following.items():
                if start.endswith(ending):
                    return token
        return self._vocabulary.find(b'",' if reply.count(b'"') % 2 else b",")


class Round(NamedTuple):
    cpu: float
    wall: float
    steps: int


@asynccontextmanager
async def host_calls(settings):
    """Give a function that makes some extractions, and returns what they cost."""
    folder, batch, pass_seconds, picks_on_device = settings
    local = jsonrail.Local(folder, device="cpu", dtype="float32", max_batch=batch)
    engine = await engine_of(local)
    stand_in = StandIn(engine.runner, engine.compiler.compile(None).vocabulary, pass_seconds)
    if picks_on_device:
        stand_in.take_over_picks(sys.modules[type(engine).__module__])

    async def extract(cases):
        stand_in.learn(cases)
        stand_in.passes, stand_in.seconds = 0, 0.0
        cpu, wall = time.process_time(), time.perf_counter()
        results = await client.map([messages for messages, _ in cases], SCHEMA, concurrency=batch)
        cost = Round(time.process_time() - cpu - stand_in.seconds, time.perf_counter() - wall, stand_in.passes)
        assert [result.value for result in results] == [value for _, value in cases]
        return cost

    async with jsonrail.Client(local, max_attempts=1) as client:
        yield extract


def measure(old_tree, folder, batch, arguments):
    """The pairs of the release's round and this tree's."""
    settings = (folder, batch, arguments.pass_ms / 1000, arguments.picks_on_device)
    with against_release.workers(old_tree, host_calls, settings) as pair:
        rounds = [pair.run(extractions(BATCHES[batch], seed)) for seed in range(arguments.rounds + 1)]
    return rounds[1:]  # The first round compiles the grammar, and teaches the engine which drafts are right.


def medians(pairs, figure):
    """A figure's median in the release and in this tree, and the median of their ratios."""
    old, new = ([figure(each) for each in column] for column in zip(*pairs, strict=True))
    ratio = statistics.median(after / before for before, after in zip(old, new, strict=True))
    return statistics.median(old), statistics.median(new), ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default=release.RELEASE, metavar="COMMIT")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--pass-ms", type=float, default=3.0, help="how long the stand-in's pass takes")
    parser.add_argument("--picks-on-device", action="store_true", help="leave the search of the logits to the stand-in")
    arguments = parser.parse_args()
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    print(f"{contenders.setting()}, against {arguments.against}\n")

    rows, step_costs = [], {}
    with release.unpacked(arguments.against) as old_tree, tempfile.TemporaryDirectory() as folder:
        tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
        save_tiny(folder, tokenizer, eos_token_id=tokenizer.eos_token_id)
        for batch, count in BATCHES.items():
            pairs = measure(old_tree, folder, batch, arguments)
            step_costs[batch] = medians(pairs, lambda each: 1000 * each.cpu / each.steps)
            figures = {
                "CPU a step": step_costs[batch],
                "CPU an extraction": medians(pairs, lambda each, count=count: 1000 * each.cpu / count),
                "Wall time a step": medians(pairs, lambda each: 1000 * each.wall / each.steps),
            }
            for name, (old, new, ratio) in figures.items():
                rows.append([f"{batch} at once", name, f"{old:.2f}", f"{new:.2f}", f"{ratio:.2f}x"])
    contenders.print_table(["Batch", "Figure", "Release, ms", "This tree, ms", "Median ratio"], rows)
    (_, alone, _), (_, of_16, _), (_, of_64, _) = step_costs.values()
    print(f"A step of 16 costs {of_16 / alone:.1f} steps of 1, and a step of 64 costs {of_64 / of_16:.1f} steps of 16.")


if __name__ == "__main__":
    main()
