"""Bulk jobs that each past release can run, and this one too. They use only what the oldest of them has.

`python -m tests.stored.jobs COMMIT FORMAT` runs them with that commit's source, and writes their results into `files`.
"""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import uuid
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from click.testing import CliRunner
from pydantic import BaseModel, Field, SecretStr, StringConstraints, TypeAdapter, field_validator
from typing_extensions import TypedDict

import jsonrail
from jsonrail import Choice, Grammar, Regex, Remote, SyncClient, Tag, Tagged
from jsonrail._cli import main
from jsonrail.testing import Reply, ScriptedServer
from tests.support.release import ROOT, source_folders, unpacked

FILES = Path(__file__).parent / "files"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


class Size(Enum):
    SMALL = "s"
    LARGE = "l"


class Order(BaseModel):
    """An order, as the letter gives it."""

    product: Annotated[str, StringConstraints(max_length=20)] = Field(description="In the singular")
    size: Size
    count: int = Field(ge=1)
    due: date | None = None
    key: uuid.UUID = Field(default_factory=uuid.uuid4)


class Price(BaseModel):
    cents: Decimal = Field(validation_alias="euros", serialization_alias="amount")

    @field_validator("cents")
    @classmethod
    def from_euros(cls, value):
        return value * 100


class Post(BaseModel):
    tags: set[str]


class Login(BaseModel):
    password: SecretStr


class Approve(BaseModel):
    order: int


class Reject(BaseModel):
    order: int


@dataclasses.dataclass
class Trip:
    city: Annotated[str, getattr(jsonrail, "Quoted", object)()]  # The first release has no `Quoted`.


class Point(NamedTuple):
    x: float
    y: float


class Route(TypedDict):
    kind: Literal["walk", "ride"]
    points: list[Point]


Orders = list[Order]
ORDER = '{"product": "bolt", "size": "s", "count": 2, "due": "2026-01-05"}'
OSLO = '{"city": "Oslo"}'
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "To Oslo, Zoë."}]
SAMPLING = {"system": "Copy.", "temperature": 0.2, "top_p": 0.9, "seed": 3, "extra_body": {"top_k": 5}}

#: By name: the output, the model's reply, and the options of `map`.
MAPS = {
    "schema": (CITY, f"```json\n{OSLO}\n```", SAMPLING | {"reasoning": "low", "schema_in_prompt": False}),
    "model": (Order, ORDER, {"examples": [("A nut", Order(product="nut", size="l", count=1, key=uuid.UUID(int=1)))]}),
    "validator": (Price, '{"euros": 1234567890.1234567890123}', {}),
    "set": (Post, '{"tags": ["cake"]}', {"examples": [("Tea", Post(tags={"tea", "jam", "scones", "oslo"}))]}),
    "secret": (Login, '{"password": "made-up"}', {}),
    "union": (Approve | Reject, '{"Reject": {"order": 7}}', {}),
    "quoted": (Trip, OSLO, {"evidence": True, "source": "From Lima to Oslo."}),
    "samples": (Route, '{"kind": "walk", "points": [[1.5, 2]]}', {"samples": 2}),
    "adapter": (TypeAdapter(list[int]), "[1, 2]", {}),
    "choice": (Choice("yes", "no"), "yes", {}),
    "regex": (Regex(r"\d+"), "42", {}),
    "grammar": (Grammar('start: "a"+'), "aa", {}),
    "tagged": (Tagged(Tag("<p>", Price, "</p>"), at_least_one=True), 'It costs <p>{"euros": 2}</p>.', {}),
}

ROWS = ["To Oslo.", {"id": 1.10, "prompt": "Oslo"}, {"id": "ü", "messages": MESSAGES}, "To Oslo.", "Cut", {"id": 9}]
INPUTS = {
    "rows.jsonl": "".join(json.dumps(row) + "\n" for row in ROWS),
    "rows.json": json.dumps([{"id": 1, "body": {"to": ["Oslö", 1.5, None]}}, {"id": 2, "body": "Cut"}]),
    "rows.csv": 'ID;text;team\n1;"To ""Oslo""\nnow";red\n2;Cut;blue\n',
    "city.json": json.dumps(CITY),
}
#: By name: the first format that could run it, the input, the model's reply, and the flags of `batch`.
BATCHES = {
    "schema": (1, "rows.jsonl", OSLO, ["-s", "city.json", "--system", "Copy.", "--temperature", "0"]),
    "model": (1, "rows.jsonl", ORDER, ["-s", "tests.stored.jobs:Order"]),
    "list": (1, "rows.jsonl", f"[{ORDER}]", ["-s", "tests.stored.jobs:Orders"]),
    "validator": (1, "rows.jsonl", '{"euros": 2.5}', ["-s", "tests.stored.jobs:Price"]),
    "choice": (1, "rows.jsonl", "yes", ["--choice", "yes", "--choice", "no"]),
    "regex": (1, "rows.jsonl", "42", ["--regex", r"\d+"]),
    "table": (2, "rows.csv", OSLO, ["-s", "tests.stored.jobs:Trip", "--evidence"]),
    "template": (2, "rows.json", OSLO, ["-s", "city.json", "--template", "Go: {body}", "--extra-body", '{"a": 1}']),
}


def server_for(reply):
    """A server that gives this reply, and cuts it short for a prompt that says so."""
    return ScriptedServer(lambda request: Reply("", finish="length") if "Cut" in str(request.json) else reply)


def run_map(name, store):
    """Return the outcomes of a job, and the number of its requests."""
    output, reply, options = MAPS[name]
    own = jsonrail.Task(MESSAGES, id=("a", 1), seed=5, schema_in_prompt=False)
    tasks = ["To Oslo.", "To Oslo.", own, jsonrail.Task("Cut", id=7)]
    with server_for(reply) as server:
        remote = Remote("m", base_url=server.base_url, dialect="vllm", extra_body={"min_p": 0.1})
        with SyncClient(remote) as client:
            return client.map(tasks, output, store=store, concurrency=1, **options), len(server.requests)


def run_batch(name, store, *more):
    """Run a job in the current folder. Return what it printed, and the number of its requests."""
    _, rows, reply, flags = BATCHES[name]
    for file, text in INPUTS.items():
        Path(file).write_text(text, encoding="utf-8")
    with server_for(reply) as server:
        model = "--model", "m", "--base-url", server.base_url, "--concurrency", "1"
        done = CliRunner().invoke(main, ["batch", rows, str(store), *flags, *model, *more], catch_exceptions=False)
        return done.stderr, len(server.requests)


def write_files(version):
    for name, (since, *_) in BATCHES.items():
        if version >= since:
            run_batch(name, FILES / f"{version}-batch-{name}.jsonl")
    if version >= 2:
        for name in MAPS:
            # From format 3 on, a store refuses to write a secret.
            if name != "secret" or version == 2:
                run_map(name, FILES / f"{version}-map-{name}.jsonl")


if __name__ == "__main__":
    commit, version = sys.argv[1:]
    with unpacked(commit) as tree, tempfile.TemporaryDirectory() as folder:
        path = os.pathsep.join([*source_folders(tree), str(ROOT)])
        program = f"from tests.stored.jobs import write_files; write_files({version})"
        subprocess.run([sys.executable, "-c", program], cwd=folder, env=os.environ | {"PYTHONPATH": path}, check=True)
