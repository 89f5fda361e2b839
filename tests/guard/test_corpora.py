"""The public corpora, or a sample. tests/benchmarks/guard_corpora.py runs all of them."""

import json

import pytest

from tests.guard.corpora import verdicts
from tests.guard.feeding import outcome
from tests.support.needs import corpus


@pytest.mark.parametrize("repair", [True, False])
def test_valid_json_is_read_as_python_reads_it(repair):
    for document in corpus("valid-json"):
        found = outcome({}, document["text"], repair=repair)
        if document["name"] == "y_object_duplicated_key.json":
            assert found.error.keyword == "duplicate"
        else:
            assert repr((found.value, found.error, found.repairs)) == repr((json.loads(document["text"]), None, ()))


@pytest.mark.parametrize("name", ["suite-draft4", "suite-draft2020-12"])
def test_the_suites_agree_except_that_formats_are_checked(name):
    wrong = [verdict for verdict in verdicts(name) if verdict.valid != verdict.expected]
    assert [v for v in wrong if not (v.keyword == "format" and "only an annotation" in v.name)] == []


def test_real_schemas():
    found = list(verdicts("schemabench", every=20))
    assert [verdict for verdict in found if verdict.valid != verdict.expected] == []
    early = [verdict.early for verdict in found if not verdict.expected]
    assert sum(early) > 0.85 * len(early) > 100
