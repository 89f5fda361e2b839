"""The default model on real agreements, served by llama-server. `tests.benchmarks.documents` runs these.

Replies are kept in a folder, so a run that was stopped goes on where it was.
"""

import hashlib
import json
import re
from collections import Counter
from contextlib import asynccontextmanager

import anyio
import dateparser
import psutil

from jsonrail import Client, Document, JsonrailError, Remote, Timeouts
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


@asynccontextmanager
async def client_of(server, folder):
    remote = Remote(server.model, base_url=server.base_url)
    timeouts = Timeouts(first_token=None, between_tokens=None, total=None)
    try:
        yield Client(Cached(remote, folder, "llama-server"), temperature=0, max_tokens=800, timeouts=timeouts)
    finally:
        await remote.aclose()


async def with_jsonrail(server, folder, rows, **options):
    async with client_of(server, folder) as client:
        documents = [Document.from_pages([row["text"]]) for row in rows]
        outcomes = await client.map(documents, AGREEMENT, system=TASK, concurrency=4, **options)
    return [{} if isinstance(outcome, JsonrailError) else outcome.value for outcome in outcomes]


def with_langextract(server, folder, row):
    """Every party that langextract places in the text counts, and of each other class the first."""
    import langextract as lx

    path = folder / f"langextract-{hashlib.sha256(row['text'].encode()).hexdigest()}.json"
    if not path.exists():
        settings = {"base_url": server.base_url, "api_key": "none", "temperature": 0, "max_output_tokens": 400}
        config = lx.factory.ModelConfig(model_id=server.model, provider="OpenAILanguageModel", provider_kwargs=settings)
        classes = [f"{name}: {each['description']}" for name, each in FIELDS.items()]
        prompt = "\n".join([f"{TASK} Use exact text, in order of appearance. The classes are:", *classes])
        example = lx.data.ExampleData(EXAMPLE[0], [lx.data.Extraction(*pair) for pair in EXAMPLE[1]])
        size = {"max_char_buffer": 4 * PART_TOKENS}
        document = lx.extract(row["text"], prompt, [example], config=config, show_progress=False, **size)
        placed = [(each.extraction_class, each.extraction_text) for each in document.extractions if each.char_interval]
        path.write_text(json.dumps(placed))
    placed = [(name, text) for name, text in json.loads(path.read_text()) if name in FIELDS]
    return dict(reversed(placed)) | {"parties": [text for name, text in placed if name == "parties"]}


def compare_on_agreements(server, folder, split, count, contenders):
    rows = agreements(split, count)
    readers = {
        "whole": lambda: anyio.run(with_jsonrail, server, folder, rows),
        "parts": lambda: anyio.run(lambda: with_jsonrail(server, folder, rows, part_tokens=PART_TOKENS)),
        "langextract": lambda: [with_langextract(server, folder, row) for row in rows],
    }
    for name in contenders:
        values = readers[name]()
        (folder / f"{split}-{name}.json").write_text(json.dumps(values, indent=1))
        print(f"{len(rows)} agreements, {name}: {scores(values, [row['fields'] for row in rows])}", flush=True)


def read_credit_agreement(server, folder):
    (path,), (labels,), (schema,) = real("credit/mmm*.pdf"), real("credit/mmm*.json"), real("credit/*schema.json")

    async def read():
        async with client_of(server, folder) as client:
            return await client.generate(Document(path), json.loads(schema.read_text()), system=TASK, part_tokens=2_000)

    seconds = folder / "credit-seconds.txt"
    try:
        result = anyio.run(read)
    finally:
        with seconds.open("a") as file:
            print(sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children()), file=file)
    (folder / "credit.json").write_text(json.dumps(result.value, indent=1))
    print(f"{path.name}: {scores([result.value], [json.loads(labels.read_text())])}")
    print(
        f"  {len(result.attempts)} requests, {result.usage.total_tokens:,} tokens, conflicts at {[*result.conflicts]}"
    )
    print(f"  {sum(map(float, seconds.read_text().split())):.0f} CPU seconds in the server")
