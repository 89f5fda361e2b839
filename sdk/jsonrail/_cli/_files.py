"""Reads the files that the command line names, and checks those that it will write."""

from __future__ import annotations

import importlib
import json
import re
import sys
from collections.abc import Sequence
from itertools import combinations
from operator import attrgetter
from pathlib import Path
from typing import Any

import click

from jsonrail._documents import SUFFIXES, TEXT_SUFFIXES
from jsonrail._types._errors import ConfigError
from jsonrail_schema import SchemaError

_TYPE_NAME = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<name>[\w.]+)")


def read_text(path: str) -> str:
    """Read a file, or standard input for `-`."""
    try:
        with click.open_file(path, encoding="utf-8-sig") as file:
            return str(file.read())
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text (byte {error.start}).", hint="Save it as UTF-8.") from error
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.", hint="Check the path.") from error


def files_in(path: Path) -> list[Path]:
    """Return the files of a folder at any depth, but for hidden ones. A file gives itself."""
    if not path.is_dir():
        return [path]
    visible = (
        each
        for each in path.rglob("*")
        if not any(part.startswith((".", "__pycache__")) for part in each.relative_to(path).parts)
    )
    return sorted(each for each in visible if not each.is_dir())


def is_document(path: Path) -> bool:
    """Say whether a file is one document, and could not be a list of prompts."""
    suffix = path.suffix.lower()
    return suffix == ".md" or (suffix in SUFFIXES and suffix not in TEXT_SUFFIXES)


def output_files() -> list[Path]:
    """Return the files that the running command's --schema, --grammar or --calibration may name."""
    flags = click.get_current_context().params
    name = flags["schema"] or flags["grammar"] or ""
    match = _TYPE_NAME.fullmatch(name)
    module = match and match["module"].removesuffix(".py") + ".py"
    return [Path(each) for each in (name, module, flags.get("calibration")) if each]


def load_output(source: str) -> Any:
    """Return the JSON Schema in a file, or the Python type that `module:Type` or `file.py:Type` names."""
    if not Path(source).exists() and (match := _TYPE_NAME.fullmatch(source)):
        return _import(match["module"], match["name"])
    try:
        schema = json.loads(read_text(source))
    except (ValueError, RecursionError) as error:
        raise SchemaError(f"{source} is not valid JSON: {error}.", hint="Fix the file, or pass module:Type.") from error
    if not isinstance(schema, dict | bool):
        raise SchemaError(
            f"{source} does not hold a JSON Schema.", hint='A schema is an object, like {"type": "string"}.'
        )
    return schema


def check_paths(paths: Sequence[tuple[str, Path | None]]) -> None:
    """Find, before any call has been paid for, a file that would replace another or has no folder to go in."""
    given = [(name, path) for name, path in paths if path]
    for name, path in given:
        if not path.parent.is_dir():
            raise click.UsageError(f"The folder for {name}, {path.parent}, does not exist.")
    for (name, path), (other_name, other) in combinations(given, 2):
        if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
            raise click.UsageError(f"{name} and {other_name} cannot be the same file.")


def _import(module: str, name: str) -> Any:
    folder, module_name = "", module
    if module.endswith(".py"):
        folder, module_name = str(Path(module).parent), Path(module).stem
    # A console script, unlike `python -m`, does not look in the current folder.
    sys.path.insert(0, folder)
    try:
        return attrgetter(name)(importlib.import_module(module_name))
    except Exception as error:
        raise ConfigError(
            f"Cannot load {module}:{name}: {type(error).__name__}: {error}",
            hint="Give a JSON Schema file, or module:Type for a module in this folder or environment.",
        ) from error
