"""Tells whether a results file belongs to the job that is being run.

A file that holds answers for another output, model or option is refused, since using them would pass off old answers as
new, and replacing them would throw away what was paid for. Each format is judged by what it took note of.
"""

from __future__ import annotations

from collections.abc import Container
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_origin

from jsonrail._bulk.store import _fingerprints as fingerprints
from jsonrail._bulk.store._file import Record
from jsonrail._outputs._kinds import CompiledOutput, JsonOutput, TaggedOutput
from jsonrail._types._errors import ConfigError
from jsonrail._types._options import Settings
from jsonrail.backends._base import Backend
from jsonrail_schema._for_sdk import Validator

if TYPE_CHECKING:
    from pydantic import TypeAdapter

VERSION = 3


def adapters_of(compiled: CompiledOutput) -> list[TypeAdapter[Any]]:
    """Return the adapter of each Python type that the output is made of."""
    parts = compiled.spans if isinstance(compiled, TaggedOutput) else [compiled]
    return [part.python_type.adapter for part in parts if isinstance(part, JsonOutput) and part.python_type]


class StoredOutput:
    """An output, as records name it."""

    def __init__(self, compiled: CompiledOutput) -> None:
        self._compiled = compiled
        self.fields = {
            "output_key": fingerprints.declared_key(compiled.output),
            "shown_key": fingerprints.shown_key(compiled),
        }
        if adapters_of(compiled):
            self.fields["shown_by"] = fingerprints.libraries()

    def admit(self, record: Record, path: Path) -> None:
        """Raise unless the record can be read, and is for this output."""
        if record["version"] not in range(1, VERSION + 1):
            raise ConfigError(f"{path} was written by a newer jsonrail.", hint="Upgrade jsonrail.")
        if not self._is_named_by(record):
            raise ConfigError(
                f"{path} holds results for another schema.", hint="Name another results file, or the same schema."
            )

    def _is_named_by(self, record: Record) -> bool:
        if record["version"] == 1:
            return self._is_named_by_format_1(record)
        if record.get("shown_key") == self.fields["shown_key"]:
            return True
        # The schema of an unchanged type may differ after an upgrade, so then its declarations have to decide.
        is_comparable = "shown_key" in record and record.get("shown_by") == self.fields.get("shown_by")
        return not is_comparable and bool(record["output_key"] == self.fields["output_key"])

    def _is_named_by_format_1(self, record: Record) -> bool:
        if record["output_key"] != fingerprints.key_of_format_1(self._compiled.output):
            return False
        # The key of a generic type left out its arguments, so the values have to show which list they belong to.
        is_generic = get_origin(self._compiled.output) is not None
        return not (is_generic and "value" in record and self._value_validator.first_error(record["value"]))

    @cached_property
    def _value_validator(self) -> Validator:
        [adapter] = adapters_of(self._compiled)
        return Validator(adapter.json_schema(mode="serialization"))


class StoredOptions:
    """A model and the options of a run, as records name them."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        self.asked = fingerprints.asked_of(backend, settings)
        self._known_to_format_2 = {"model", *fingerprints.OPTIONS_OF_FORMAT_2}
        if fingerprints.holds_a_set(settings.examples):
            self._known_to_format_2.remove("examples")

    def differences(self, record: Record) -> list[str]:
        """Name what the record was asked with another value of. Format 1 took no note, and is taken on trust."""
        asked = record.get("asked", self.asked)
        names = [name for name in self.asked | asked if asked.get(name) != self.asked.get(name)]
        return [name for name in names if record["version"] > 2 or name in self._known_to_format_2]

    def admit(self, record: Record, path: Path, free: Container[str]) -> None:
        """Raise if an answer was asked for otherwise, but for the `free` options. An error is simply asked again."""
        names = [name for name in self.differences(record) if name not in free]
        if "error" in record or not names:
            return
        phrases = []
        if "model" in names:
            names.remove("model")
            phrases.append(f"by the model {record['asked']['model']}, not {self.asked['model']}")
        if names:
            phrases.append(f"with another value of {', '.join(names)}")
        raise ConfigError(
            f"{path} holds answers that were given {' and '.join(phrases)}.",
            hint="Name another results file to ask again, or use the earlier model and options to go on.",
        )
