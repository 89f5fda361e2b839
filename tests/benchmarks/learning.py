"""What labels buy: right values by the nearest examples, and accepted values by a calibration.

python -m tests.benchmarks.learning [SECTION ...] [--cache FOLDER] [--plot FILE.svg] [--trials N]

A pool of labelled rows serves as the examples, and fits the calibration. Every figure is from other rows, which are of
the part "report". The constants of the second look, the signs of a calibration and their prior weights were chosen on
the pools.
"""

import argparse
import json
import math
import random
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import anyio

from jsonrail import Client, Local, Nearest, OutputError, Result, evaluate
from jsonrail._evaluation._fields import root_field
from jsonrail._evaluation._fitting import Judged, fit_calibration
from jsonrail._evaluation._ranking import Scored, bands, calibration_error
from jsonrail._strategies import _second_look
from jsonrail.testing import ScriptedBackend
from tests.benchmarks import evidence_data as data
from tests.benchmarks.evidence import SETTINGS, Cached
from tests.learning import simulation

NEW_RECEIPTS = 112
NEW_REQUESTS_AN_INTENT = 15
LABELS = (0, 10, 50, 200)


class Value(NamedTuple):
    """One value of a new row. It is right by the rules of `evaluate`, which the calibration was fitted by."""

    right: bool
    is_null: bool
    uncalibrated: float
    confidence: float
    accepted: bool


class Outcome(NamedTuple):
    row: data.Row
    answer: dict
    values: list
    requests: int


async def learn_and_ask(backend, pool, new, *, k, quoted=False):
    """Go round the loop as a user would. Without a pool there are no examples and no calibration."""
    schema = new[0].quoted_schema if quoted else new[0].schema
    labelled = [(row.text, row.value) for row in pool]
    client = Client(backend, system=new[0].task, examples=Nearest(labelled, k=k) if pool else (), **SETTINGS)
    calibration = (await evaluate(client, labelled, schema)).models[0].calibration if pool else None
    results = await client.map([row.text for row in new], schema, evidence=True, calibration=calibration)
    for result in results:
        if not isinstance(result, Result | OutputError):
            raise result
    root = root_field(schema)
    return [outcome_of(*pair, root, has_promise=bool(pool)) for pair in zip(new, results, strict=True)]


def outcome_of(row, result, root, *, has_promise):
    if isinstance(result, OutputError):
        return Outcome(row, {}, [], len(result.attempts))
    values = []
    for name, value in result.value.items():
        pointer, field = f"/{name}", root.member(name)
        values.append(
            Value(
                right=field.meaning(value) == field.meaning(row.fields.get(name)),
                is_null=value is None,
                uncalibrated=result.features.by_pointer[pointer].confidence,
                confidence=result.evidence[pointer].confidence,
                accepted=has_promise and pointer not in result.doubtful(),
            )
        )
    return Outcome(row, result.value, values, len(result.attempts))


def f1(outcomes):
    return data.f1([each.row for each in outcomes], [each.answer for each in outcomes])


def accepted(outcomes):
    """The accepted values, and their share of all. Those of a failed call are not accepted."""
    values = [value for each in outcomes for value in each.values if value.accepted]
    return values, len(values) / sum(len(each.row.value) for each in outcomes)


def describe(outcomes):
    values, share = accepted(outcomes)
    precision = f", of which {statistics.fmean(value.right for value in values):.1%} right" if values else ""
    return f"{len(outcomes)} rows, F1 {f1(outcomes):.3f}, {share:.1%} accepted{precision}"


def print_figures(outcomes):
    print(f"  {describe(outcomes)}, {sum(not each.values for each in outcomes)} calls failed")
    print(f"  {statistics.fmean(each.requests for each in outcomes):.2f} requests a row")
    values = [value for each in outcomes for value in each.values]
    groups = {"values": [value for value in values if not value.is_null]}
    if len(groups["values"]) < len(values):
        groups["values and nulls"] = values
    for name, group in groups.items():
        for kind in ("uncalibrated", "confidence"):
            scored = [Scored(getattr(value, kind), value.right) for value in group]
            error = calibration_error(bands(scored))
            print(f"  {len(group)} {name}, {kind}: AUROC {data.auroc(scored):.3f}, calibration error {error:.3f}")


async def with_and_without_second_look(backend, pools_and_new_rows, *, k, quoted=False):
    async def outcomes():
        return [each for rows in pools_and_new_rows for each in await learn_and_ask(backend, *rows, k=k, quoted=quoted)]

    print_figures(await outcomes())
    with patch.object(_second_look, "_FEWEST_LABELS", math.inf):
        print(f"  Without a second look: F1 {f1(await outcomes()):.3f}")
    questioned = [await rows_questioned(pool, new, k) for pool, new in pools_and_new_rows]
    print(f"  A scripted model that gives each row its label is asked again in {sum(questioned)} rows")


async def rows_questioned(pool, new, k):
    examples, count = Nearest([(row.text, row.value) for row in pool], k=k), 0
    for row in new:
        client = Client(ScriptedBackend(json.dumps(row.value)), examples=examples)
        count += len((await client.generate(row.text, row.schema, evidence=True)).attempts) > 1
    return count


def receipt_rows():
    report = data.receipts("report", None)
    return data.receipts("tune", None) + report[NEW_RECEIPTS:], report[:NEW_RECEIPTS]


async def receipts(backend, arguments):
    await with_and_without_second_look(backend, [receipt_rows()], k=2)


async def splits(backend, arguments):
    """One split of 312 rows is noisy. So the same answers are dealt again and again into labelled and new ones.

    Each answer had its examples from the one pool, less its own row. Unlike the other sections, this one also counts
    rows on which the signs were chosen.
    """
    pool, new = receipt_rows()
    examples = Nearest([(row.text, row.value) for row in pool], k=2)
    client = Client(backend, system=new[0].task, examples=examples, **SETTINGS)
    rows, root = pool + new, root_field(new[0].schema)
    results = await client.map([row.text for row in rows], new[0].schema, evidence=True)
    outcomes = [outcome_of(*pair, root, has_promise=False) for pair in zip(rows, results, strict=True)]
    print(f"  {len(rows)} rows, F1 {f1(outcomes):.3f}")
    places = [
        Judged(number, result.features.by_pointer[f"/{name}"], value.right)
        for number, (result, outcome) in enumerate(zip(results, outcomes, strict=True))
        for name, value in zip(outcome.answer, outcome.values, strict=True)
    ]
    rng, figures = random.Random(0), []
    for _ in range(arguments.trials):
        order = rng.sample(range(len(rows)), len(rows))
        dealt = [place._replace(document=order[place.document]) for place in places]
        labelled = [place for place in dealt if place.document < len(pool)]
        calibration, _ = fit_calibration(labelled, model="", output={}, precision=0.95)
        scored = [
            Scored(calibration.confidence(each.features), each.right) for each in dealt if each.document >= len(pool)
        ]
        passed = [each.right for each in scored if each.confidence >= (calibration.threshold or math.inf)]
        precision = statistics.fmean(passed) if passed else 1
        figures.append((data.auroc(scored), calibration_error(bands(scored)), len(passed) / len(scored), precision))
    names = ("AUROC", "calibration error", "accepted", "their precision")
    for name, values in zip(names, zip(*figures, strict=True), strict=True):
        low, *_, high = statistics.quantiles(values, n=10)
        print(f"  {name}: median {statistics.median(values):.3f}, and {low:.3f} to {high:.3f} in four of five splits")
    print(
        f"  the new rows' own precision is 95% or more in {statistics.fmean(each[3] >= 0.95 for each in figures):.0%}"
    )


async def requests(backend, arguments):
    """Each intent has an output of its own, and so a pool and a calibration of its own."""
    tune, report = data.requests("tune", 10_000), data.requests("report", 10_000)
    by_intent = []
    for intent in data.request_schemas():
        tuned, held_back = ([row for row in rows if row.intent == intent] for rows in (tune, report))
        pool = [*tuned[0].examples, *tuned, *held_back[NEW_REQUESTS_AN_INTENT:]]
        by_intent.append((pool, held_back[:NEW_REQUESTS_AN_INTENT]))
    await with_and_without_second_look(backend, by_intent, k=8, quoted=True)


def shop_of(row):
    return data.letters_and_digits(row.fields["company"])


async def curve(backend, arguments):
    pool, new = receipt_rows()
    lines = {"Shops that the pool knows": {}, "Other shops": {}}
    for count in LABELS:
        known = set(map(shop_of, pool[:count]))
        outcomes = await learn_and_ask(backend, pool[:count], new[: arguments.rows], k=2)
        for (name, line), is_known in zip(lines.items(), (True, False), strict=True):
            if group := [each for each in outcomes if (shop_of(each.row) in known) == is_known]:
                line[count] = group
                print(f"  {count} labels, {name.lower()}: {describe(group)}")
    if arguments.plot:
        plot(lines, arguments.plot)


def plot(lines, path):
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "plot", "font.family": "sans-serif"})
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    measures = {"Right values (F1)": f1, "Values accepted at a promised 95%": lambda group: accepted(group)[1]}
    for panel, (title, measure) in zip(panels, measures.items(), strict=True):
        for name, line in lines.items():
            panel.plot(
                list(map(LABELS.index, line)), list(map(measure, line.values())), "o-", label=name, clip_on=False
            )
        panel.set(title=title, xlabel="Labelled receipts", ylim=(0, 1))
        panel.set_xticks(range(len(LABELS)), map(str, LABELS))
        panel.yaxis.set_major_formatter("{x:.0%}")
        panel.grid(axis="y", alpha=0.3)
    panels[1].legend(loc="upper left", frameon=False)
    figure.savefig(path, metadata={"Date": None})


async def promise(backend, arguments):
    """This needs no model."""
    for name, world in simulation.WORLDS.items():
        held, shares = zip(*simulation.trials(world, 200, arguments.trials), strict=True)
        print(f"  {name}: holds in {statistics.fmean(held):.0%}, {statistics.fmean(shares):.0%} accepted", flush=True)


SECTIONS = {section.__name__: section for section in (receipts, splits, requests, curve, promise)}


async def run(arguments, folder):
    local = Local()
    for name in arguments.sections or SECTIONS:
        print(name, flush=True)
        await SECTIONS[name](Cached(local, folder), arguments)
    await local.aclose()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--cache", type=Path, help="a folder in which replies are kept between runs")
    parser.add_argument("--plot", metavar="FILE.svg")
    parser.add_argument("--rows", type=int, default=NEW_RECEIPTS, help="how many new receipts the curve takes")
    parser.add_argument("--trials", type=int, default=100, help="how many splits, and trials of each simulation")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        anyio.run(run, arguments, arguments.cache or Path(scratch))


if __name__ == "__main__":
    main()
