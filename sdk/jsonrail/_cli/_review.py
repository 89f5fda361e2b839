"""What a finished batch leaves to review: its stored answers with their labels, for the totals, table and page."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from jsonrail._bulk._row import Row
from jsonrail._bulk.store import Store
from jsonrail._bulk.store._file import Record
from jsonrail._cli._inputs import Inputs, text_hash
from jsonrail._cli._labelled import JoinedLabels
from jsonrail._cli._reviewed import Reviewed
from jsonrail._cli._stored import findings_of, with_records
from jsonrail._evaluation._fields import ScoredField
from jsonrail._evaluation._label import Label
from jsonrail._evaluation._review_page import Doubted, review_page
from jsonrail._outputs._output import compile_output


class Review:
    """The answers are read anew for each use, so they are never all in memory."""

    def __init__(
        self, inputs: Inputs, store: Store, output: Any, labels: JoinedLabels | None, threshold: float | None
    ) -> None:
        self._inputs, self._store, self._output = inputs, store, output
        self._labels = labels
        self._threshold = 0.5 if threshold is None else threshold

    def answers(self) -> Iterator[tuple[Row, Reviewed]]:
        for position, (row, record) in enumerate(with_records(self._inputs, self._store)):
            yield row, Reviewed(record, self._labels.label_at(position) if self._labels else None, self._threshold)

    def lines(self, *, has_confidences: bool, has_examples: bool) -> Iterator[str]:
        """Say what the labels have done, and how much is doubtful."""
        if self._labels:
            yield from self._labels.lines()
            answers: Iterator[Reviewed] = (answer for _, answer in self.answers())
        else:
            # The inputs need not be read again, which for documents is slow.
            answers = (Reviewed(record, None, self._threshold) for record in self._store.records())
        unchecked = doubtful = without_examples = 0
        for answer in answers:
            unchecked += len(answer.unchecked)
            doubtful += len(answer.doubtful)
            without_examples += not (answer.is_complete or "error" in answer.record or _had_examples(answer.record))
        if has_examples and without_examples:
            yield f"Answers that were given without examples: {without_examples:,}. To ask again, name a new RESULTS."
        if unchecked and has_confidences:
            yield f"Values with a confidence below {self._threshold}: {doubtful:,} of {unchecked:,}"
        elif doubtful:
            yield f"Doubtful places, in dispute or where a value was left out: {doubtful:,}"

    def page(self, job: str) -> str:
        failed: list[tuple[str, str]] = []

        def doubted() -> Iterator[Doubted]:
            for row, answer in self.answers():
                error = answer.record.get("error")
                if error:
                    failed.append((row.name, f"{error['type']}: {error['message'].partition(chr(10))[0]}"))
                # A rerun would not mend an input whose replies were rejected, so a person can type its values.
                is_blank = bool(error and not error.get("retry") and not answer.label)
                if answer.doubtful or is_blank:
                    label = Label(id=row.id, value=answer.value, checked=answer.checked, input=text_hash(row))
                    lowest = answer.unchecked[answer.doubtful[0]] if answer.doubtful else 0.0
                    yield Doubted(
                        row.name, label, answer.doubtful, lowest, partial(findings_of, row, answer, self._output)
                    )

        root = ScoredField("", [compile_output(self._output).tree], exact=False, has_defaults=False)
        labels = self._labels.all() if self._labels else []
        return review_page(doubted(), root, job=job, labels=labels, failed=failed)


def _had_examples(record: Record) -> bool:
    return "examples" in record.get("asked", {})
