"""How right quoted values are, how well confidence ranks values, and what evidence costs.

python -m tests.benchmarks.evidence [SECTION ...] [--model ID] [--part tune|report] [--rows N] [--cache FOLDER]
"""

import argparse
import hashlib
import json
import pickle
import random
import tempfile
import time
from collections import Counter
from contextlib import aclosing
from datetime import date, timedelta
from pathlib import Path

import anyio

from jsonrail import Choice, Client, Local, OutputError, Timeouts
from jsonrail._evidence._gather import gather_evidence
from jsonrail._outputs._output import compile_output
from jsonrail._sources import Source
from jsonrail.backends import Backend
from jsonrail.testing import ScriptedBackend
from tests.benchmarks import evidence_data as data
from tests.benchmarks.local_accuracy import matches, schema_of
from tests.local.driving import together
from tests.support import needs

SETTINGS = {"max_tokens": 220, "timeouts": Timeouts(None, None, None)}
THRESHOLD = 0.5


class Cached(Backend):
    """Keeps each reply on disk, so that a request that was made before costs nothing."""

    name = "cached"

    def __init__(self, backend, folder):
        self.backend, self.folder = backend, folder

    async def profile(self):
        return await self.backend.profile()

    async def load(self):
        await self.backend.load()

    def slot(self):
        return self.backend.slot()

    async def stream(self, request):
        key = repr((self.backend.name, request.messages, request.constraint, request.temperature, request.seed))
        path = self.folder / hashlib.sha256(f"{key}{request.logprobs}".encode()).hexdigest()
        if not path.exists():
            async with aclosing(self.backend.stream(request)) as deltas:
                path.write_bytes(pickle.dumps([delta async for delta in deltas]))
        for delta in pickle.loads(path.read_bytes()):
            yield delta


async def results_of(calls):
    """Make the calls at once. One that ends without a valid value gives `None`."""
    outcomes = await together(*calls)
    for outcome in outcomes:
        if isinstance(outcome, Exception) and not isinstance(outcome, OutputError):
            raise outcome
    return [None if isinstance(outcome, OutputError) else outcome for outcome in outcomes]


async def extract(client, rows, *, quoted=False, examples=False, evidence=True, **options):
    return await results_of(
        client.generate(
            row.text,
            row.quoted_schema if quoted else row.schema,
            system=row.task,
            examples=[(example.text, example.value) for example in row.examples if examples],
            evidence=evidence,
            **options,
        )
        for row in rows
    )


def values_of(results):
    return [result.value if result else {} for result in results]


def judged(rows, results):
    """Each field as its row, its name, its evidence and whether it is right."""
    return [
        (row, pointer[1:], found, data.is_right(row, pointer[1:], found.value))
        for row, result in zip(rows, results, strict=True)
        if result
        for pointer, found in result.evidence.items()
    ]


def ranking(verdicts):
    """Describe how well each sign ranks pairs of evidence and a verdict."""
    parts = [f"{sum(right for _, right in verdicts)} of {len(verdicts)} right"]
    for sign in ("confidence", "probability", "agreement"):
        scored = [(getattr(found, sign), right) for found, right in verdicts if getattr(found, sign) is not None]
        if scored:
            parts.append(f"AUROC of {sign} {data.auroc(scored):.3f} ({len(scored)} values)")
    return ", ".join(parts)


def print_unmarked(rows, results):
    fields, values = judged(rows, results), values_of(results)
    print(f"  unmarked: F1 {data.f1(rows, values):.3f}, {data.not_in_text(rows, values)} values not in the text")
    print("    values:", ranking([(found, right) for _, _, found, right in fields if found.value is not None]))
    print("    values and nulls:", ranking([(found, right) for _, _, found, right in fields]))
    spans = [
        [found.start, found.end] == row.spans[name] for row, name, found, right in fields if right and name in row.spans
    ]
    if spans:
        print(f"    spans of right values that equal the labelled ones: {sum(spans)} of {len(spans)}")


async def compare_marks(client, rows, **options):
    print_unmarked(rows, await extract(client, rows, **options))
    results = await extract(client, rows, quoted=True, **options)
    values = values_of(results)
    print(
        f"  quoted: F1 {data.f1(rows, values):.3f}, {data.not_in_text(rows, values)} values not in the text, "
        f"{results.count(None)} calls failed"
    )
    asked_again = sum(len(result.attempts) > 1 for result in results if result)
    without_evidence = await extract(client, rows, quoted=True, evidence=False, **options)
    print(
        f"    {asked_again} more took a second request; without evidence=True, "
        f"F1 {data.f1(rows, values_of(without_evidence)):.3f} and {without_evidence.count(None)} calls failed"
    )
    at_once = values_of(await extract(client, rows, quoted=True, max_attempts=1, **options))
    print(
        f"    with max_attempts=1: F1 {data.f1(rows, at_once):.3f}, {data.not_in_text(rows, at_once)} not in the text"
    )
    trusted = [without_doubtful(result) if result else {} for result in results]
    print(f"    without the values of doubtful({THRESHOLD}): F1 {data.f1(rows, trusted):.3f}")


def without_doubtful(result):
    doubtful = result.doubtful(THRESHOLD)
    return {name: value for name, value in result.value.items() if f"/{name}" not in doubtful}


async def requests(client, arguments):
    await compare_marks(client, data.requests(arguments.part, arguments.rows or 175))


async def examples(client, arguments):
    await compare_marks(client, data.requests(arguments.part, arguments.rows or 175), examples=True)


async def receipts(client, arguments):
    await compare_marks(client, data.receipts(arguments.part, arguments.rows or 156))


async def gorilla(client, arguments):
    questions = data.half(needs.corpus("gorilla-simple"), arguments.part)[: arguments.rows or 100]
    calls = []
    for question in questions:
        (function,) = question["function"]
        system = f"Give the arguments for the function {function['name']}. {function['description']}"
        schema = schema_of(function["parameters"])
        calls.append(client.generate(question["question"][0], schema, system=system, evidence=True))
    verdicts = []
    for question, result in zip(questions, await results_of(calls), strict=True):
        (accepted,) = question["ground_truth"][0].values()
        for name, value in result.value.items() if result else ():
            # An argument that is a list or an object is as doubtful as its least sure scalar.
            parts = [found for pointer, found in result.evidence.items() if f"{pointer}/".startswith(f"/{name}/")]
            if parts:
                right = any(matches(value, answer) for answer in accepted.get(name, ()))
                verdicts.append((min(parts, key=lambda found: found.confidence), right))
    print(f"  arguments of {len(questions)} questions:", ranking(verdicts))


async def intents(client, arguments):
    rows, schemas = data.requests(arguments.part, arguments.rows or 175), data.request_schemas()
    system = "Classify the request.\n" + "\n".join(f"{name}: {each['description']}" for name, each in schemas.items())
    results = await results_of(
        client.generate(row.text, Choice(*schemas), system=system, evidence=True) for row in rows
    )
    pairs = zip(rows, results, strict=True)
    print("  intents:", ranking([(result.evidence[""], result.value == row.intent) for row, result in pairs if result]))


async def samples(client, arguments):
    """Confidence as a backend without logprobs would give it."""
    rows = data.requests(arguments.part, arguments.rows or 35)
    client = Client(WithoutLogprobs(arguments.backend.backend, arguments.backend.folder), **SETTINGS)
    print_unmarked(rows, await extract(client, rows, samples=5, seed=0))


class WithoutLogprobs(Cached):
    async def stream(self, request):
        async for delta in super().stream(request):
            delta.logprobs = ()
            yield delta


async def cost(client, arguments):
    """The two settings take turns in going first, since the second finds part of the prompt in the prefix cache."""
    client = Client(arguments.backend.backend, **SETTINGS)
    rows = data.requests(arguments.part, arguments.rows or 56)
    await extract(client, rows[:1])
    seconds = {False: 0.0, True: 0.0}
    for turn, first in enumerate(range(0, len(rows), 4)):
        for evidence in (True, False) if turn % 4 in (0, 3) else (False, True):
            start = time.process_time()
            await extract(client, rows[first : first + 4], evidence=evidence)
            seconds[evidence] += time.process_time() - start
    ratio = seconds[True] / seconds[False]
    print(f"  {len(rows)} requests: {ratio:.2f} times the {seconds[False]:.1f} s of CPU that they take without")


async def agreements(client, arguments):
    """A scripted model insists on each agreement's labels, which are right but tidied."""
    schema = json.loads((data.CASES / "agreement.schema.json").read_text("utf-8"))
    schema["properties"] = {name: {**member, "x-quoted": True} for name, member in schema["properties"].items()}
    outcomes = Counter()
    for record in data.half(needs.corpus("agreements"), arguments.part)[: arguments.rows]:
        labels = record["fields"]
        [result] = await results_of(
            [Client(ScriptedBackend(json.dumps(labels)), backoff=0).generate(record["text"], schema)]
        )
        if result is None:
            outcomes["failed"] += 1
        elif lost := {f"/{name}" for name in labels if count_values(result.value[name]) < count_values(labels[name])}:
            outcomes["doubtful" if lost <= set(result.doubtful()) else "lost a value in silence"] += 1
        else:
            outcomes[f"whole after {len(result.attempts)} request"] += 1
    print(f"  {outcomes.total()} agreements:", dict(outcomes))


def count_values(member):
    return len(member) if isinstance(member, list) else int(member is not None)


def lookup():
    """Evidence for a list of values from a long source, with the time to index it. A quarter of them are absent."""
    rng = random.Random(0)
    lines = "\n".join(record["text"] for record in needs.corpus("receipts")).splitlines()
    gather_evidence(["warm up", "2024-01-01", 1], compile_output(True), source=Source("1 May 2024"))
    for size, count in ((1_000_000, 1000), (4_000_000, 4000)):
        text = "\n".join(rng.choices(lines, k=size // 8))[:size]
        strings = [line if rng.random() > 0.25 else f"{line} unheard of" for line in rng.choices(lines, k=count)]
        strings = [line for line in strings if any(map(str.isalpha, line))]
        numbers = [rng.randrange(5000) / 10 for _ in range(count // 4)]
        dates = [str(date(2017, 1, 1) + timedelta(rng.randrange(700))) for _ in range(count // 4)]
        for kind, values in (
            ("strings", rng.choices(strings, k=count)),
            ("mixed", strings[: count // 2] + numbers + dates),
        ):
            start = time.process_time()
            gather_evidence(values, compile_output(True), source=Source(text))
            print(f"  {len(values):,} {kind} in {len(text):,} characters: {time.process_time() - start:.2f} s of CPU")


SECTIONS = {
    section.__name__: section for section in (requests, examples, receipts, agreements, gorilla, intents, samples, cost)
}


async def run(arguments, folder):
    local = Local(arguments.model) if arguments.model else Local()
    arguments.backend = Cached(local, folder)
    client = Client(arguments.backend, **SETTINGS)
    for name in arguments.sections or [*SECTIONS, "lookup"]:
        print(f"{name} ({local.name}, part {arguments.part})", flush=True)
        if name == "lookup":
            lookup()
        else:
            await SECTIONS[name](client, arguments)
    await local.aclose()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} and lookup; all by default")
    parser.add_argument("--model")
    parser.add_argument("--part", choices=["tune", "report"], default="report")
    parser.add_argument("--rows", type=int, help="how many rows each section takes")
    parser.add_argument("--cache", type=Path, help="a folder in which replies are kept between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        anyio.run(run, arguments, arguments.cache or Path(scratch))


if __name__ == "__main__":
    main()
