"""An input's stored answer, as the table, the page and the totals of `batch` show it."""

from __future__ import annotations

import math
from typing import Any

from jsonrail._bulk.store._file import Record
from jsonrail._bulk.store._records import threshold_of
from jsonrail._evaluation._label import ABSENT, Overlay
from jsonrail._types._label import Label, places


class Reviewed:
    """A record, with its label's checked values in place of the model's."""

    def __init__(self, record: Record, label: Label | None, threshold: float | None) -> None:
        """Without a `threshold`, the record's own holds."""
        self.record = record
        self.label = label
        own = threshold_of(record)
        #: It is infinite under a calibration that accepts nothing.
        self.threshold = (math.inf if own is None else own) if threshold is None else threshold
        self.has_evidence = "evidence" in record
        self.value: Any = record.get("value", ABSENT)
        self.evidence: dict[str, Record] = record.get("evidence", {})
        self.checked: frozenset[str] = frozenset()
        self.overlay = Overlay(label, self.value) if label else None
        if self.overlay:
            self.value, self.checked = self.overlay.value, self.overlay.checked
            unsupported = {pointer: {"confidence": 0.0} for pointer in self.overlay.unsupported}
            self.evidence = self.overlay.moved(self.evidence) | unsupported
            self.has_evidence = self.has_evidence or bool(unsupported)
        #: The confidence of each value that nobody has checked.
        self.unchecked = {
            pointer: float(found["confidence"])
            for pointer, found in self.evidence.items()
            if pointer not in self.checked
        }
        #: The pointers of those below the threshold, the least sure first.
        self.doubtful = sorted(
            (pointer for pointer, confidence in self.unchecked.items() if confidence < self.threshold),
            key=self.unchecked.__getitem__,
        )

    @property
    def is_complete(self) -> bool:
        """Whether a person has checked every value."""
        return self.label is not None and self.label.is_complete and self.checked.issuperset(places(self.value))
