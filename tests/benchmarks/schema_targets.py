"""How many real schemas each target takes, as they stand and after `simplify`, and what the rewrite keeps.

python -m tests.benchmarks.schema_targets [--whole] [--targets openai,tgi]
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import signal
import statistics
import time
from collections import Counter

from jsonschema import Draft202012Validator
from jsonschema import SchemaError as MetaSchemaError
from jsonschema.validators import validator_for

from jsonrail_schema import SchemaError, simplify
from jsonrail_schema._rewrite._targets import TARGETS
from tests.support.compilers import COMPILERS
from tests.support.needs import corpus
from tests.support.rules import CHECKERS, subschemas
from tests.support.trips import Trip

CPU_SECONDS = 2
#: How many schemas the slow compilers get without --whole. They are from the middle of the shuffle: tune with --limit.
SAMPLES = {"vllm": 800, "sglang": 800, "tgi": 500}


def _serve(compile_, pipe):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    while True:
        schema = pipe.recv()
        # The signal's default action ends this process, even inside native code.
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            compile_(schema)
            fault = None
        except Exception as error:
            fault = str(error)[:200]
        signal.setitimer(signal.ITIMER_PROF, 0)
        pipe.send(fault)


class Compiler:
    """A compiler in a child process, which is replaced when it crashes or runs out of time."""

    def __init__(self, compile_):
        self._compile = compile_
        self._start()

    def _start(self):
        self._pipe, theirs = multiprocessing.Pipe()
        self._child = multiprocessing.get_context("fork").Process(
            target=_serve, args=(self._compile, theirs), daemon=True
        )
        self._child.start()
        theirs.close()

    def __call__(self, schema):
        self._pipe.send(schema)
        try:
            return self._pipe.recv()
        except EOFError:
            self._child.join()
            fault = "too slow" if self._child.exitcode == -signal.SIGPROF else "crashed"
            self._start()
            return fault


def _percent(part, whole):
    return f"{100 * part / whole:.1f}%" if whole else "-"


def measure(target, records, trips, judged, verbose):
    """One row of the table. The records whose index is in `judged` go to the target's compiler or checker."""
    judge = Compiler(COMPILERS[target]()) if target in COMPILERS else CHECKERS.get(target)
    count, shares = Counter(), []
    for index, (record, trip) in enumerate(zip(records, trips, strict=True)):
        valid = [test["data"] for test in record["tests"] if test["valid"]]
        try:
            plan = simplify(record["schema"], target)
        except SchemaError as error:
            plan, refusal = None, error.message
        faults = [fault for value in valid if (fault := trip.fault(plan, value) if plan else refusal)]
        sent = subschemas(plan.schema) if plan else ()
        kept = len(
            trip.declared & {key for each in sent if isinstance(each, dict) for key in each.get("properties", ())}
        )
        count.update(values=len(valid), survived=len(valid) - len(faults), keys=len(trip.declared), kept=kept)
        shares.append(kept / len(trip.declared) if trip.declared else 1)
        if judge and index in judged:
            fault = judge(plan.schema) if plan else refusal
            count.update(judged=1, before=not judge(record["schema"]), after=not fault)
            faults += [f"refused: {fault}"] if fault else []
        if verbose and faults:
            print(f"  {target} {record['name']}: {faults[-1]}")
    return (
        target,
        str(count["judged"]),
        _percent(count["before"], count["judged"]),
        _percent(count["after"], count["judged"]),
        _percent(count["survived"], count["values"]),
        _percent(sum(shares), len(shares)),
        _percent(count["kept"], count["keys"]),
    )


def speed(records, target):
    """The median CPU time of an uncached `simplify`, and of `check_schema`, taking turns."""
    ours, theirs = [], []
    for number, record in enumerate(records):
        schema = json.loads(json.dumps(record["schema"])) | {"$comment": f"uncached {number}"}
        start = time.process_time()
        with contextlib.suppress(SchemaError):
            simplify(schema, target)
        middle = time.process_time()
        with contextlib.suppress(MetaSchemaError):
            validator_for(schema, Draft202012Validator).check_schema(schema)
        ours.append(middle - start)
        theirs.append(time.process_time() - middle)
    return statistics.median(ours), statistics.median(theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", default=",".join(name for name in TARGETS if name not in ("sglang", "ollama")))
    parser.add_argument("--whole", action="store_true", help="give the slow compilers every schema too")
    parser.add_argument("--limit", type=int, help="use only this many schemas")
    parser.add_argument("--verbose", action="store_true", help="name each schema that fails")
    options = parser.parse_args()
    # This one has no keyword at its root, so it is refused as not being a schema.
    records = [record for record in corpus("schemabench") if "JME_72" not in record["name"]]
    random.Random(0).shuffle(records)
    records = records[: options.limit]
    targets = options.targets.split(",")
    ours, theirs = speed(records[:500], targets[0])
    print(f"Median simplify {ours * 1e3:.2f} ms, check_schema {theirs * 1e3:.2f} ms: {ours / theirs:.2f} times")
    trips = [Trip(record["schema"]) for record in records]
    print(f"{len(records)} schemas")
    print(
        "| Target | Judged | Takes it as it stands | Takes the plan | Instances survive | Keys, mean | Keys, pooled |"
    )
    for target in targets:
        size = len(records) if options.whole else SAMPLES.get(target, len(records))
        start = min(len(records) // 2, len(records) - size)
        judged = range(start, start + size)
        print("| " + " | ".join(measure(target, records, trips, judged, options.verbose)) + " |", flush=True)


if __name__ == "__main__":
    main()
