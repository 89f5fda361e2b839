"""The compatibility check fails on each kind of break, and passes when only private modules move."""

import pytest

from tests.compat.breaks import breaking_changes

PACKAGE = """
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jsonrail._home import Client, Error, Late, Timeouts

__all__ = ["Client", "Error", "Late", "Timeouts"]

if not TYPE_CHECKING:
    def __getattr__(name):
        return getattr(import_module("jsonrail._home"), name)
"""
HOME = """
from dataclasses import dataclass
from typing import TypedDict, Unpack

class Error(Exception): ...
class Late(Error): ...

class Options(TypedDict, total=False):
    seed: int

@dataclass
class Timeouts:
    first: float = 1
    total: float = 9

class Client:
    def ask(self, prompt, **options: Unpack[Options]): ...
    def _helper(self): ...
    def hook(self):
        "For the guard; not public."
"""


def tree(folder, package=PACKAGE, **modules):
    files = {"schema_tools/jsonrail_schema/__init__.py": "", "sdk/jsonrail/__init__.py": package}
    files |= {f"sdk/jsonrail/{name}.py": text for name, text in modules.items()}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def old(tmp_path):
    return tree(tmp_path / "old", _home=HOME)


def test_private_moves_and_additions_are_no_break(old, tmp_path):
    moved = (
        HOME.replace("_helper", "_other").replace("seed: int", "seed: int\n    more: int").replace("Options", "Keys")
    )
    assert breaking_changes(old, tree(tmp_path / "new", PACKAGE.replace("_home", "_moved"), _moved=moved)) == []


def test_only_what_the_manual_shows_is_promised(tmp_path):
    exporting = "__all__ = ['Part']\nclass Part: ..."
    old = tree(tmp_path / "old", _home=HOME, calls=exporting, testing=exporting)
    new = tree(tmp_path / "new", _home=HOME.replace("def hook", "def other"), testing="__all__ = []")
    assert {line.partition(":")[0] for line in breaking_changes(old, new)} == {"jsonrail.testing.Part"}


def test_exports_are_followed_through_a_stub(tmp_path):
    lazy = "import lazy_loader\n__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)"
    old = tree(tmp_path / "old", lazy, _home=HOME)
    new = tree(tmp_path / "new", lazy, _home=HOME.replace("def ask", "def tell"))
    for each in old, new:
        (each / "sdk/jsonrail/__init__.pyi").write_text("from ._home import Client\n__all__ = ['Client']")
    assert any(line.endswith("Client.ask: Public object was removed") for line in breaking_changes(old, new))


@pytest.mark.parametrize(
    ("before", "after", "reported"),
    [
        ("def ask", "def tell", "Client.ask: Public object was removed"),
        ("self, prompt", "self, text", "Client.ask: Parameter was removed (prompt)"),
        ("total: float = 9", "total: float = 5", "Timeouts.__init__: Parameter default was changed (total)"),
        ("first: float = 1", "new: int = 0\n    first: float = 1", "Positional parameter was moved (first)"),
        ("seed: int", "salt: int", "jsonrail.Client: It no longer takes ask(seed=...)"),
        ("Late(Error)", "Late(Exception)", "jsonrail.Late: It no longer derives from Error"),
        ("Error(Exception)", "Error", "jsonrail.Late: It no longer derives from Exception"),
        ("class Late", "class Tardy", "jsonrail.Late: It cannot be imported"),
    ],
)
def test_a_break_behind_a_lazy_export_is_found_in_a_moved_module(old, tmp_path, before, after, reported):
    new = tree(tmp_path / "new", PACKAGE.replace("_home", "_moved"), _moved=HOME.replace(before, after))
    assert any(line.endswith(reported) for line in breaking_changes(old, new))


def test_an_export_that_only_type_checkers_see_is_a_break(old, tmp_path):
    stale = PACKAGE.replace("from jsonrail._home", "from jsonrail._moved")
    assert "jsonrail.Client: It cannot be imported" in breaking_changes(old, tree(tmp_path / "new", stale, _moved=HOME))
