"""Long documents: rows, omissions, wide schemas and cost with scripted readers, and accuracy with the default model.

python -m tests.benchmarks.documents [warn skipped filings scale agreements credit] [--rows N] [--cache FOLDER]
"""

import argparse
import gc
import json
import re
import signal
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import jsonschema

from jsonrail import Document, SyncClient
from jsonrail.backends import JsonSchema, Profile
from jsonrail.testing import ScriptedBackend
from tests.benchmarks import documents_model
from tests.documents.files import pdf, real, table
from tests.documents.readers import WARN_KEYS, WARN_SCHEMA, reader, warn_rows

LIMITS = {"context": 4_000, "reply": 1_000}


def read(document, schema, step, target="generic"):
    backend = ScriptedBackend(step, _profile=Profile(target, takes=frozenset({JsonSchema})))
    with SyncClient(backend) as client:
        return client.generate(document, schema, evidence=True), backend.requests


def warn_report():
    """The report, its labelled rows, and the span of each row's line."""
    document = Document(*real("formats/WARN*.pdf"))
    labels = real("formats/WARN*.jsonl")[0].read_text().splitlines()
    rows = [{key: json.loads(line)[key] for key in WARN_KEYS} for line in labels]
    return document, rows, [match.span() for match in re.finditer(r"^[\d/]{10}\t.*", document.text, re.M)]


def warn():
    document, rows, lines = warn_report()
    for name, limits in [("in parts", LIMITS), ("whole", {})]:
        result, requests = read(document, WARN_SCHEMA, reader(warn_rows(rows), **limits))
        own = [
            start <= (result.evidence[f"/rows/{number}/{key}"].start or 0) < end
            for number, (start, end) in enumerate(lines)
            for key in WARN_KEYS
        ]
        print(
            f"WARN, {name}: {len(result.value['rows'])} rows, as labelled: {result.value['rows'] == rows},"
            f" {sum(own) / len(own):.2%} of spans on their own row, {len(requests)} requests,"
            f" {sum(map(len, result.uncovered.values()))} lines uncovered"
        )


def skipped():
    document, rows, lines = warn_report()
    for name, limits in [("in parts", LIMITS), ("whole", {})]:
        # It skips a row however often it is asked, and so its twin too, if it has one.
        step = reader(warn_rows([row for row in rows if row not in rows[19::20]]), **limits)
        result, _ = read(document, WARN_SCHEMA, step)
        reported = {tuple(span) for span in result.uncovered.get("/rows", ())}
        left_out = {line for line, row in zip(lines, rows, strict=True) if row in rows[19::20]}
        print(
            f"WARN less one row in twenty, {name}: {len(reported & left_out)} of {len(left_out)} uncovered,"
            f" and {len(reported - left_out)} other lines"
        )


def filings():
    """The reader gives each labelled entry where it is shown the first line that has the entry's figure."""
    schema = json.loads(real("filings/*schema.json")[0].read_text())
    wanted = {(section, key) for section, inner in schema["properties"].items() for key in inner["properties"]}
    for path in real("filings/*.pdf"):
        document, labels = Document(path), json.loads(path.with_suffix(".gold.json").read_text())
        entries = [
            (section, key, entry, line_with(entry["value"], document.text))
            for section, key in sorted(wanted)
            if section != "meta"
            for entry in labels.get(section, {}).get(key) or ()
            # One label breaks the schema.
            if isinstance(entry["unit"], str)
        ]

        def extract(text, labels=labels, entries=entries):
            data = {section: {} for section, _ in wanted}
            if "FORM 10-Q" in text:
                data["meta"] = {key: labels["meta"][key] for key in ("company", "report_period")}
            for section, key, entry, line in entries:
                if line and line in text:
                    data.setdefault(section, {}).setdefault(key, []).append(entry)
            return data

        for name, limits in [("4,000", LIMITS), ("128,000", {"context": 128_000, "reply": 1_000})]:
            result, requests = read(document, schema, reader(extract, **limits), "openai")
            jsonschema.validate(result.value, schema)
            sent = json.dumps([request.constraint.schema for request in requests])
            printed = [(section, key, entry) for section, key, entry, line in entries if line]
            kept = sum(entry in result.value.get(section, {}).get(key, ()) for section, key, entry in printed)
            given = sum(len(result.value.get(section, {}).get(key, ())) for section, key in wanted if section != "meta")
            print(
                f"{path.name}, context {name}: valid, {sum(f'{json.dumps(key)}:' in sent for _, key in wanted)} of"
                f" {len(wanted)} keys asked for, {kept} of {len(printed)} printed entries among {given},"
                f" {len(requests)} requests"
            )


def line_with(number, text):
    if not isinstance(number, int | float):
        return None
    digits = re.escape(f"{abs(number):,}".removesuffix(".0"))
    match = re.search(rf"^.*(?<![\d.,]){digits}(\.?0*)(?![.,]?\d).*$", text, re.M)
    return match and match[0]


def scale():
    """All our work counts, from the PDF's bytes to the evidence. The scripted reader's own time is part of it."""
    _, warn_labels, _ = warn_report()
    columns = (10, 70, 130, 190, 400, 480, 510)

    def cost(pages, limits):
        rows = [
            row | {"company": f"{row['company'][:25].strip()} {n}", "city": row["city"][:10].strip(), "kind": "Layoff"}
            for n, row in enumerate((warn_labels * pages)[: 40 * pages])
        ]
        data = pdf(*(table([list(row.values()) for row in rows[n : n + 40]], columns) for n in range(0, len(rows), 40)))
        step = reader(warn_rows(rows), **limits)
        seconds = []
        for _ in range(3):
            gc.collect()
            started = time.process_time()
            assert read(Document(data, name="a.pdf"), WARN_SCHEMA, step)[0].value["rows"] == rows
            seconds.append(time.process_time() - started)
        tracemalloc.start()
        read(Document(data, name="a.pdf"), WARN_SCHEMA, step)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return min(seconds), peak

    for name, limits in [("in parts", LIMITS), ("whole", {})]:
        cost(3, limits)
        small, large = cost(5, limits), cost(50, limits)
        print(
            f"50 pages against 5, {name}: {large[0] / small[0]:.1f} times the CPU ({large[0]:.1f} s),"
            f" {large[1] / small[1]:.1f} times the memory ({large[1] / 1e6:.0f} MB)"
        )


SCRIPTED = {"warn": warn, "skipped": skipped, "filings": filings, "scale": scale}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=[*SCRIPTED, "agreements", "credit"])
    parser.add_argument("--rows", type=int, default=4, help="how many agreements")
    parser.add_argument("--split", choices=["tune", "report"], default="report")
    parser.add_argument("--only", nargs="+", choices=documents_model.CONTENDERS, default=documents_model.CONTENDERS)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the model's replies between runs")
    arguments = parser.parse_args()
    for name in arguments.work:
        if name in SCRIPTED:
            SCRIPTED[name]()
    if set(arguments.work) <= set(SCRIPTED):
        return
    # A run that is stopped still notes its time.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.cache or Path(temporary)
        with documents_model.client_with_cache(folder) as client:
            if "agreements" in arguments.work:
                rows = documents_model.agreements(arguments.split, arguments.rows)
                documents_model.compare_on_agreements(client, folder, rows, arguments.only)
            if "credit" in arguments.work:
                documents_model.read_credit_agreement(client, folder)


if __name__ == "__main__":
    main()
