"""The default model on real agreements, on the local engine. `tests.benchmarks.documents` runs these.

Replies are kept in a folder, so a run that was stopped goes on where it was.
"""

import json
import re
import time
from collections import Counter
from functools import partial

import dateparser

from jsonrail import Document, JsonrailError, Local, OutputError, SyncClient, Timeouts
from jsonrail.testing import ScriptedServer
from tests.benchmarks.evidence import Cached
from tests.documents.files import real
from tests.support import needs

PART_TOKENS = 800
TASK = "Extract the terms of this agreement."
NULLABLE = {"type": ["string", "null"]}
FIELDS = {
    "parties": {
        "type": "array",
        "items": {"type": "string"},
        "description": "The full names of the companies and people that make this agreement",
    },
    "effective_date": NULLABLE | {"format": "date", "description": "The day on which the agreement takes effect"},
    "jurisdiction": NULLABLE | {"description": "The state or country whose law governs the agreement"},
    "term": NULLABLE | {"description": "How long the agreement lasts, as a number in digits and a unit"},
}
AGREEMENT = {"type": "object", "properties": FIELDS, "required": list(FIELDS), "additionalProperties": False}
#: langextract cannot do without an example. jsonrail gets none.
EXAMPLE = (
    "This Agreement is made as of March 3, 2009 between Holm Timber, Inc. and Ada Okafor. It lasts for 2 years, "
    "and is governed by the laws of the State of Vermont.",
    [
        ("effective_date", "March 3, 2009"),
        ("parties", "Holm Timber, Inc."),
        ("parties", "Ada Okafor"),
        ("term", "2 years"),
        ("jurisdiction", "Vermont"),
    ],
)


def agreements(split, count):
    """The shortest agreements that need several parts. Those for tuning and those for the report take turns."""
    rows = sorted((row for row in needs.corpus("agreements") if len(row["text"]) > 4_000), key=lambda r: len(r["text"]))
    return rows[split == "report" :: 2][:count]


def facts(value):
    """A value's fields and names as a set, without case, punctuation or "State of", and with dates in one form."""
    found = set()
    for key, member in value.items():
        for text in member if isinstance(member, list) else [member]:
            if isinstance(text, dict):
                found |= facts(text)
            elif text is not None:
                day = dateparser.parse(text, ["%Y-%m-%d"], languages=["en"]) if key.endswith("date") else None
                text = re.sub(r"^(the )?(state|commonwealth) of ", "", str(day or text).casefold().removesuffix(".0"))
                found.add((key, re.sub(r"\W", "", text)))
    return found


def scores(values, labels):
    counts = Counter()
    for value, label in zip(map(facts, values), map(facts, labels), strict=True):
        counts.update(right=len(value & label), given=len(value), wanted=len(label))
    f1 = 2 * counts["right"] / (counts["given"] + counts["wanted"])
    return f"F1 {f1:.3f} ({counts['right']} right of {counts['given']} given and {counts['wanted']} labelled)"


def client_with_cache(folder):
    """Few requests run at once, since those in flight are lost when a run is stopped."""
    timeouts = Timeouts(first_token=None, between_tokens=None, total=None)
    return SyncClient(Cached(Local(max_batch=4), folder), temperature=0, max_tokens=800, timeouts=timeouts)


def with_jsonrail(client, rows, **options):
    documents = [Document.from_pages([row["text"]]) for row in rows]
    outcomes = client.map(documents, AGREEMENT, system=TASK, concurrency=4, **options)
    return [{} if isinstance(outcome, JsonrailError) else outcome.value for outcome in outcomes]


def with_langextract(client, rows):
    """Every party that langextract places in the text counts, and of each other class the first.

    It talks to a server on loopback, which passes its messages and its schema to the same engine.
    """
    import langextract as lx

    def relay(request):
        schema = request.json["response_format"].get("json_schema", {}).get("schema", {"type": "object"})
        try:
            return client.generate(
                request.json["messages"], schema, schema_in_prompt=False, max_attempts=1, max_tokens=400
            ).text
        except OutputError as error:
            return error.attempts[-1].text

    classes = [f"{name}: {each['description']}" for name, each in FIELDS.items()]
    prompt = "\n".join([f"{TASK} Use exact text, in order of appearance. The classes are:", *classes])
    example = lx.data.ExampleData(EXAMPLE[0], [lx.data.Extraction(*pair) for pair in EXAMPLE[1]])
    values = []
    with ScriptedServer(relay) as server:
        settings = {"base_url": server.base_url, "api_key": "none", "temperature": 0}
        config = lx.factory.ModelConfig(model_id="local", provider="OpenAILanguageModel", provider_kwargs=settings)
        for row in rows:
            size = {"max_char_buffer": 4 * PART_TOKENS}
            document = lx.extract(row["text"], prompt, [example], config=config, show_progress=False, **size)
            found = [
                (each.extraction_class, each.extraction_text) for each in document.extractions if each.char_interval
            ]
            firsts = {name: text for name, text in reversed(found) if name in FIELDS}
            values.append(firsts | {"parties": [text for name, text in found if name == "parties"]})
    return values


CONTENDERS = {
    "whole": with_jsonrail,
    "parts": partial(with_jsonrail, part_tokens=PART_TOKENS),
    "langextract": with_langextract,
}


def compare_on_agreements(client, folder, rows, contenders):
    for name in contenders:
        values = CONTENDERS[name](client, rows)
        (folder / f"{name}.json").write_text(json.dumps(values, indent=1))
        print(f"{len(rows)} agreements, {name}: {scores(values, [row['fields'] for row in rows])}", flush=True)


def read_credit_agreement(client, folder):
    (path,), (labels,), (schema,) = real("credit/mmm*.pdf"), real("credit/mmm*.json"), real("credit/*schema.json")
    seconds, started = folder / "credit-seconds.txt", time.process_time()
    try:
        result = client.generate(Document(path), json.loads(schema.read_text()), system=TASK, part_tokens=1_500)
    finally:
        with seconds.open("a") as file:
            print(time.process_time() - started, file=file)
    (folder / "credit.json").write_text(json.dumps(result.value, indent=1))
    print(f"{path.name}: {scores([result.value], [json.loads(labels.read_text())])}")
    print(f"  {len(result.attempts)} requests, {result.usage.total_tokens:,} tokens, {len(result.conflicts)} conflicts")
    print(f"  {sum(map(float, seconds.read_text().split())):.0f} CPU seconds in all runs")
