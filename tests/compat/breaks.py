"""Find the changes between two trees that would break a program written against the older one.

Only what the manual's reference shows is compared: the names in the `__all__` of the four public modules, and their
members, except those whose docstrings say "not public".

griffe does most of it. It reads the source without running it, so it follows a lazy export through the import that type
checkers see, wherever the private module behind it has moved. Three checks cover what it cannot see: an export that
does not really load, a class that has lost an ancestor, and an option that has gone from a `**options: Unpack[...]`.
"""

import os
import subprocess
import sys

import griffe

from tests.support.release import source_folders

PACKAGES = ("jsonrail_schema", "jsonrail")
PUBLIC_MODULES = (*PACKAGES, "jsonrail.backends", "jsonrail.testing")
#: The names of exported classes whose constructors may change, because only jsonrail itself calls them.
NOT_CONSTRUCTED_BY_USERS = {"ModelReport", "Plan", "Stream"}
#: The changes that griffe reports and that break no older program, each with the reason.
HARMLESS = {
    # The new default stands for the result's own threshold, which is the old 0.5 unless a calibration is given.
    "jsonrail._types._result.Result.doubtful: Parameter default was changed (threshold)",
}


def breaking_changes(old_tree, new_tree):
    """One line for each break."""
    old, new = load(old_tree), load(new_tree)
    breaks = []
    for package in PACKAGES:
        for breakage in griffe.find_breaking_changes(old[package], new[package]):
            if is_break(breakage):
                breaks.append(describe(breakage))

    exported = [path for package in PACKAGES for path in exports(old[package])]
    missing = unloadable(exported, new_tree)
    breaks += [f"{path}: It cannot be imported" for path in missing]
    for path in exported:
        if path not in missing and old[path].is_class and new[path].is_class:
            breaks += [
                f"{path}: It no longer derives from {name}" for name in ancestors(old[path]) - ancestors(new[path])
            ]
            breaks += [f"{path}: It no longer takes {name}" for name in keywords(old[path]) - keywords(new[path])]
    return [line for line in breaks if line not in HARMLESS]


def load(tree):
    loader = griffe.GriffeLoader(search_paths=source_folders(tree), allow_inspection=False)
    for package in PACKAGES:
        hide_undocumented_modules(loader.load(package, try_relative_path=False))
    return loader.modules_collection


def hide_undocumented_modules(module):
    """griffe would take any module whose name has no underscore for public."""
    for member in module.members.values():
        if not member.is_alias and member.is_module:
            member.public = member.path in PUBLIC_MODULES
            hide_undocumented_modules(member)


def is_promised(member):
    if member.name == "__init__" and member.parent.name in NOT_CONSTRUCTED_BY_USERS:
        return False
    return not (member.docstring and "not public" in member.docstring.value)


def is_break(breakage):
    if not is_promised(breakage.obj):
        return False
    # griffe takes a base class that has moved for one that was removed, so `ancestors` does this part.
    return breakage.kind is not griffe.BreakageKind.CLASS_REMOVED_BASE


def describe(breakage):
    line = f"{breakage.obj.path}: {breakage.kind.value}"
    for value in breakage.old_value, breakage.new_value:
        if isinstance(value, griffe.Parameter):
            return f"{line} ({value.name})"
    return line


def exports(module):
    """The path of each name in the `__all__` of a package and of its public subpackages."""
    paths = [f"{module.path}.{name}" for name in module.exports or ()]
    for member in module.members.values():
        if not member.is_alias and member.is_module and member.is_public:
            paths += exports(member)
    return paths


_IMPORT_EACH = """
import sys
for path in sys.argv[1:]:
    module, name = path.rsplit(".", 1)
    try:
        exec(f"from {module} import {name}")
    except ImportError:
        print(path)
"""


def unloadable(paths, tree):
    """Those of the paths that a new interpreter cannot import from the tree."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(source_folders(tree))}
    command = [sys.executable, "-c", _IMPORT_EACH, *paths]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout.split()


def ancestors(cls):
    """The names of a class's public ancestors, which `except` and `isinstance` may rely on."""
    names = {base.canonical_name for each in (cls, *cls.mro()) for base in each.bases}
    return {name for name in names if not name.startswith("_")}


def keywords(cls):
    """The options that a class's methods take as `**options: Unpack[SomeTypedDict]`, each as "method(name=...)"."""
    found = set()
    for method in cls.functions.values():
        if not (method.is_public and is_promised(method)):
            continue
        for parameter in method.parameters:
            names = [parameter.name]
            if str(parameter.annotation).startswith("Unpack["):
                names = cls.modules_collection[parameter.annotation.slice.canonical_path].attributes
            elif parameter.kind is not griffe.ParameterKind.keyword_only:
                continue
            found.update(f"{method.name}({name}=...)" for name in names)
    return found
