"""Prints each late import that could fail when two threads make it at once. Run it in a process of its own.

For `from package.module import name`, Python locks the module first and its package second. If the package itself
imports that module, another thread takes the two locks in the other order. Python then breaks the deadlock by giving
one thread a half-made module, and that thread's call ends in an `ImportError`. `from package import module` is safe.
"""

import ast
import builtins
import os
import sys
from pathlib import Path

import jsonrail

# One thread loads these, and they would take most of the time here.
ENGINE = "_local"


def late_imports():
    """Yield the import statements of each function, and then one for each public name."""
    for path in sorted(Path(jsonrail.__file__).parent.rglob("*.py")):
        for function in ast.walk(ast.parse(path.read_bytes())) if ENGINE not in path.parts else ():
            if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
                statements = [node for node in ast.walk(function) if isinstance(node, ast.Import | ast.ImportFrom)]
                yield "\n".join(map(ast.unparse, statements))
    yield from (f"from jsonrail import {name}" for name in jsonrail.__all__)


def print_unsafe_imports(code):
    plain_import = builtins.__import__

    def watched_import(name, globals=None, *arguments, **options):
        importer, steps = (globals or {}).get("__name__", ""), name.split(".")
        for count in range(1, len(steps)) if importer.startswith("jsonrail") else ():
            if (package := ".".join(steps[:count])) not in sys.modules:
                plain_import(package)
                if ".".join(steps[: count + 1]) in sys.modules:
                    print(f"{importer} imports {name} before {package}.", flush=True)
        return plain_import(name, globals, *arguments, **options)

    builtins.__import__ = watched_import
    exec(code, {"__name__": "jsonrail"})


if __name__ == "__main__":
    jsonrail.Client()
    for code in sys.argv[1:] or dict.fromkeys(filter(None, late_imports())):
        if not os.fork():
            print_unsafe_imports(code)
            os._exit(0)
        if os.wait()[1]:
            sys.exit(f"This failed: {code}")
