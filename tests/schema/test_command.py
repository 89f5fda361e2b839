"""`jsonrail schema`."""

import json
import re

import pytest
from click.testing import CliRunner

from jsonrail._cli import main
from jsonrail_schema import simplify
from tests.support.cases import CHARACTER, TWELVE_LISTS


@pytest.fixture
def run(tmp_path):
    def invoke(schema, *options):
        path = tmp_path / "schema.json"
        path.write_text(json.dumps(schema))
        return CliRunner().invoke(main, ["schema", str(path), *options])

    return invoke


def test_the_report(run):
    result = run(TWELVE_LISTS, "--target", "tgi")
    assert result.exit_code == 0
    assert "/properties/a: required: is optional; null stands for absent" in result.stdout
    assert "Only the client checks:\n  nothing" in result.stdout
    assert re.search(r"before: .* unsafe.*\n  after: .* states", result.stdout)


def test_json(run):
    report = json.loads(run(TWELVE_LISTS, "--target", "tgi", "--json", "--regex").stdout)
    assert report["schema"] == simplify(TWELVE_LISTS, "tgi").schema
    assert (report["cost"]["before"]["safe"], report["cost"]["after"]["safe"]) == (False, True)
    assert report["changes"][0].keys() == {"pointer", "kind", "keyword", "message"}
    assert "required" in report["enforced"][""]
    assert report["regex"] + "\n" == run(TWELVE_LISTS, "--regex").stdout


def test_the_regex_is_all_that_is_printed(run):
    assert re.fullmatch(run(TWELVE_LISTS, "--regex").stdout.rstrip("\n"), '{"b": ["x"], "k": []}')


def test_check_fails_only_if_the_client_must_enforce_something(run):
    steps = {"type": "integer", "multipleOf": 5}
    assert run(CHARACTER, "--check").exit_code == 0
    assert run(steps, "--target", "local", "--check").exit_code == 0
    assert run(steps, "--target", "sglang").exit_code == 0
    assert run(steps, "--target", "sglang", "--check").exit_code == 1


def test_a_python_type():
    result = CliRunner().invoke(main, ["schema", "tests.schema.test_round_trips:Cat", "--json"])
    assert list(json.loads(result.stdout)["schema"]["properties"]) == ["kind", "age"]


def test_a_bad_schema_is_a_message(run):
    result = run({"type": "str"})
    assert result.exit_code == 1
    assert "At: /type" in result.stderr


def test_a_schema_cannot_drive_the_terminal(run):
    assert "\x1b" not in run({"properties": {"\x1b[2J": {"description": "\x9b\x1b"}}}).stdout
