"""What an installation gives, and what importing it costs."""

import json
import subprocess
import sys
from importlib import metadata, resources
from pathlib import Path

import jsonschema
import pytest

import jsonrail
from tests.support.needs import MODEL

CHARACTER = Path(__file__).parents[1] / "examples" / "character.json"


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


def test_the_whole_api_imports_without_the_heavy_packages():
    loaded = python("-c", "import sys; from jsonrail import *; Client(); print(*sys.modules)").split()
    assert {"torch", "transformers", "llguidance", "openai", "httpx", "jsonschema", "rich", "click"}.isdisjoint(loaded)


def test_no_late_import_can_deadlock_with_one_in_another_thread():
    assert "before rapidfuzz" in python("-m", "tests.support.late_imports", "from rapidfuzz.fuzz import ratio")
    assert python("-m", "tests.support.late_imports") == ""


def test_the_schema_tools_never_import_the_sdk():
    assert "jsonrail" not in python("-c", "import sys; from jsonrail_schema import *; print(*sys.modules)").split()


def test_torch_comes_only_with_the_extra():
    [torch] = [requirement for requirement in metadata.requires("jsonrail") if requirement.startswith("torch")]
    assert "extra == 'local'" in torch


@pytest.mark.parametrize("package", ["jsonrail", "jsonrail_schema"])
def test_both_packages_are_typed(package):
    assert (resources.files(package) / "py.typed").is_file()


def test_each_exported_name_is_our_own():
    for name in set(jsonrail.__all__) - {"DialectName", "Event"}:
        assert getattr(jsonrail, name).__module__.startswith("jsonrail"), name
    assert not hasattr(jsonrail, "Settings")


@pytest.mark.model
def test_the_main_job_from_the_command_line():
    printed = python("-m", "jsonrail", "ask", "Give me a character description", "-s", CHARACTER, "--model", MODEL)
    jsonschema.validate(json.loads(printed), json.loads(CHARACTER.read_text()))
