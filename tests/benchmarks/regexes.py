"""Size and compile time of the regexes written for schemas, and how well the cost estimate foresees the latter.

    python -m tests.benchmarks.regexes [--sample N]

Times are CPU seconds. outlines-core indexes the vocabulary of SmolLM2. `--sample` needs JSONRAIL_CORPORA.
"""

import argparse
import json
import multiprocessing
import random
import signal
import time
from collections import Counter
from functools import partial

from outlines_core import Index
from outlines_core.json_schema import build_regex_from_schema

from jsonrail_schema import SchemaError, estimate_cost, simplify, to_gbnf, to_regex
from tests.grammars import compilers, samples
from tests.support import needs
from tests.support.cases import SPARQL, TWELVE_LISTS
from tests.support.compilers import outlines_vocabulary

LIMIT = 5


def seconds(work):
    """The CPU time of `work` in a child process, or None if it fails or passes the limit."""
    context = multiprocessing.get_context("fork")
    result = context.Value("d", -1)

    def run():
        signal.setitimer(signal.ITIMER_PROF, LIMIT)
        started = time.process_time()
        try:
            work()
        except Exception:
            return
        result.value = time.process_time() - started

    child = context.Process(target=run)
    child.start()
    child.join()
    return result.value if result.value >= 0 else None


def shown(work):
    taken = seconds(work)
    return f"over {LIMIT}" if taken is None else f"{taken:.2f}"


def named_schemas(words):
    forms = {
        "twelve lists, overlapping": samples.overlapping("abcdefghijkl"),
        "twelve lists, outlines-core's own": build_regex_from_schema(json.dumps(TWELVE_LISTS)),
        "twelve lists, to_regex": to_regex(TWELVE_LISTS),
        "SPARQL, outlines-core's own": build_regex_from_schema(json.dumps(SPARQL)),
        "SPARQL, to_regex": to_regex(SPARQL),
        "twelve lists, as TGI is sent it": build_regex_from_schema(json.dumps(simplify(TWELVE_LISTS, "tgi").schema)),
        "SPARQL, as TGI is sent it": build_regex_from_schema(json.dumps(simplify(SPARQL, "tgi").schema)),
    }
    print("| Regex | Characters | outlines-core | interegular | estimate_cost | Verdict |\n|---|---|---|---|---|---|")
    for name, regex in forms.items():
        works = (
            partial(Index, regex, words),
            partial(compilers.interegular_regex, regex),
            partial(estimate_cost, regex),
        )
        times = " | ".join(map(shown, works))
        cost = estimate_cost(regex)
        verdict = "quick" if cost.quick else "safe" if cost.safe else "refused"
        print(f"| {name} | {len(regex):,} | {times} | {verdict} |")


def growth():
    for count in (12, 100):
        small, large = (len(to_regex(samples.optional_lists(keys))) for keys in (count, 10 * count))
        print(f"{count} to {10 * count} optional lists: {small:,} to {large:,} characters, {large / small:.2f} times")


def corpus(size, words):
    counts = Counter()
    for record in random.Random(0).sample(needs.corpus("schemabench"), size):
        try:
            regex, grammar = to_regex(record["schema"]), to_gbnf(record["schema"])
        except SchemaError:
            counts["refused"] += 1
            continue
        counts["grammar taken by llama.cpp"] += compilers.llamacpp_gbnf(grammar)("") is not None
        verdict = "safe" if estimate_cost(regex).safe else "unsafe"
        outcome = "not compiled" if seconds(partial(Index, regex, words)) is None else "compiled"
        counts[f"regex called {verdict}, {outcome} by outlines-core in {LIMIT} s"] += 1
    print(f"Of {size} real schemas:", *(f"{count} {name}" for name, count in sorted(counts.items())), sep="\n  ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=0, help="also convert and compile this many real schemas")
    arguments = parser.parse_args()
    words = outlines_vocabulary()
    named_schemas(words)
    growth()
    if arguments.sample:
        corpus(arguments.sample, words)


if __name__ == "__main__":
    main()
