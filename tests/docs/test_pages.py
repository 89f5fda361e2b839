"""The Python in the README and the docs runs, and their links lead somewhere."""

import ast
import inspect
import re
import shutil
from pathlib import Path

import openai
import pytest

import jsonrail
from jsonrail.backends._local._backend import DEFAULT_MODEL
from tests.support.needs import MODEL

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(page):
    return page.name


@pytest.mark.model
@pytest.mark.anyio
@pytest.mark.parametrize("page", [page for page in PAGES if CODE.search(page.read_text("utf-8"))], ids=name)
async def test_the_code_runs(page, server, monkeypatch, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    assert jsonrail.Local.__init__.__defaults__ == (DEFAULT_MODEL,)
    monkeypatch.setattr(jsonrail.Local.__init__, "__defaults__", (MODEL,))
    names = {"__name__": "page"}
    for block in CODE.findall(page.read_text("utf-8")):
        block = re.sub(r"http://127\.0\.0\.1:\d+/v1", server.base_url, block)
        block = re.sub(r"HuggingFaceTB/[\w.-]+", MODEL, block).replace('"cuda"', '"cpu"')
        outcome = eval(compile(block, page.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if inspect.iscoroutine(outcome):
            await outcome
    for value in names.values():
        if isinstance(value, jsonrail.Client):
            await value.aclose()
        elif isinstance(value, openai.AsyncOpenAI):
            await value.close()


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_every_exported_name_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name in jsonrail.__all__ if not re.search(rf"\b{name}\b", text)] == []
