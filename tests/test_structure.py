"""The rules of the source that import-linter's contracts cannot state: no circles, and no use of others' privates."""

import ast
import graphlib
from collections import defaultdict
from importlib.util import resolve_name
from pathlib import Path

import pytest

from tests.support.release import ROOT, source_folders

NAMED_TUPLE_MEMBERS = {"_asdict", "_fields", "_make", "_replace"}


def read_modules(folders):
    """The syntax tree of each file, by its dotted path. A package's own file ends in `.__init__`."""
    return {
        ".".join(path.relative_to(folder).with_suffix("").parts): ast.parse(path.read_bytes())
        for folder in folders
        for path in Path(folder).rglob("*.py")
    }


@pytest.fixture(scope="module")
def source():
    return read_modules(source_folders(ROOT))


def imports(module, modules):
    """Yield the modules that one imports anywhere: at the top, in a function, or under `TYPE_CHECKING`."""
    for node in ast.walk(modules[module]):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                paths = [alias.name]
                if isinstance(node, ast.ImportFrom):
                    parent = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
                    paths = [f"{parent}.{alias.name}", parent]
                yield from [file for path in paths for file in (path, f"{path}.__init__") if file in modules][:1]


def import_circle(modules):
    """The modules of one circle, each of which imports the next, or None."""
    graph = {module: list(imports(module, modules)) for module in modules}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return None


def package_of(module):
    """The parts of `backends` count as packages of their own."""
    return ".".join(module.split(".")[: 3 if module.startswith("jsonrail.backends.") else 2])


def is_own(attribute):
    return isinstance(attribute.value, ast.Name) and attribute.value.id in ("self", "cls")


def defined_names(tree):
    """Yield the names of a module's functions, classes and variables, and of the attributes that its classes set."""
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(attr=name, ctx=ast.Store()) if is_own(node):
                yield name


def used_names(tree, module_names):
    """Yield the attributes that a module reads or sets, and what it imports other than modules."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.alias) and node.name not in module_names:
            yield node.name


def private_uses(modules):
    """Each use of a private name that only other packages define. It goes by names, since it knows no types."""
    owners = defaultdict(set)
    for module, tree in modules.items():
        for name in defined_names(tree):
            if name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLE_MEMBERS:
                owners[name].add(package_of(module))
    module_names = {part for module in modules for part in module.split(".")}
    return {
        f"{package_of(module)} uses {name}"
        for module, tree in modules.items()
        for name in used_names(tree, module_names)
        if name in owners and package_of(module) not in owners[name]
    }


def test_no_modules_import_each_other(source):
    assert import_circle(source) is None


def test_no_package_uses_the_private_members_of_another(source):
    assert private_uses(source) == set()


@pytest.mark.parametrize(
    "back", ["if TYPE_CHECKING:\n    from top.a import A", "def late():\n    from . import a", "import top.a"]
)
def test_a_circle_is_found_however_it_is_hidden(back):
    modules = {"top.a": ast.parse("from top.b import B"), "top.b": ast.parse(back)}
    assert set(import_circle(modules)) == {"top.a", "top.b"}


@pytest.mark.parametrize("use", ["plan._shape", "plan._shape = 2", "from top.a.plan import _shape"])
def test_a_private_use_is_found_only_in_another_package(use):
    owner = {"top.a.plan": ast.parse("class Plan:\n    def __init__(self):\n        self._shape = 1")}
    assert private_uses(owner | {"top.b.user": ast.parse(use)}) == {"top.b uses _shape"}
    assert private_uses(owner | {"top.a.user": ast.parse(use)}) == set()
