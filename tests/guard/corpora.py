"""The guard's verdicts on the public corpora, fed strict JSON in pieces of four characters."""

import json
from typing import NamedTuple

from jsonrail_schema import SchemaError
from tests.guard.feeding import pieces, run
from tests.support.needs import corpus

DRAFTS = {"suite-draft4": "http://json-schema.org/draft-04/schema#", "suite-draft2020-12": None, "schemabench": None}


class Verdict(NamedTuple):
    name: str
    expected: bool
    #: None if the schema was refused.
    valid: bool | None
    keyword: str | None
    #: It was rejected at a character before its last.
    early: bool


def verdicts(name, every=1):
    for group in corpus(name)[::every]:
        schema = group["schema"]
        if DRAFTS[name] and isinstance(schema, dict):
            schema = {"$schema": DRAFTS[name]} | schema
        for test in group["tests"]:
            title = group.get("name") or f"{group['file']}: {group['description']}: {test['description']}"
            text = json.dumps(test["data"])
            try:
                error = run(schema, pieces(text, 4), repair=False).error
            except SchemaError:
                yield Verdict(title, test["valid"], None, "schema", False)
                continue
            keyword = error and (error.keyword or getattr(error, "kind", "truncated"))
            yield Verdict(title, test["valid"], not error, keyword, bool(error) and error.offset < len(text) - 1)
