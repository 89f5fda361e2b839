"""What a finished batch leaves to review: its stored answers with their labels, for the totals, table and page."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from jsonrail._bulk._row import Row
from jsonrail._bulk.store import Store
from jsonrail._bulk.store._file import Record
from jsonrail._cli._inputs import Inputs, text_hash
from jsonrail._cli._labelled import JoinedLabels
from jsonrail._cli._options import PRECISION
from jsonrail._cli._reviewed import Reviewed
from jsonrail._cli._stored import answer_of, findings_of, under_calibration, with_records
from jsonrail._evaluation._fields import ScoredField
from jsonrail._evaluation._review_page import Doubted, review_page
from jsonrail._evaluation._run import Answer, Example, LabelledSet, NothingToJudge
from jsonrail._outputs._output import compile_output
from jsonrail._types._calibration import Calibration
from jsonrail._types._label import Label


class Review:
    """The answers are read anew for each use, so they are never all in memory."""

    def __init__(
        self, inputs: Inputs, store: Store, output: Any, labels: JoinedLabels | None, threshold: float | None
    ) -> None:
        self._inputs, self._store, self._output = inputs, store, output
        self._labels = labels
        self._threshold = threshold
        #: What `calibrate` has fitted, by whether it is for answers that were given with examples.
        self._calibrations: dict[bool, Calibration] = {}

    def calibrate(self, precision: float | None) -> Iterator[str]:
        """Fit calibrations on the labelled inputs' answers, and say what they promise.

        Examples change what confidence is worth, so answers with and without them are calibrated apart. Unless a
        `precision` was asked for, labels that promise nothing leave the confidences as they are.
        """
        assert self._labels
        if precision:
            # Nothing promises it for the answers that get no calibration.
            self._threshold = math.inf
        groups: dict[bool, list[tuple[Example, Answer]]] = {}
        for position, (row, record) in enumerate(with_records(self._inputs, self._store)):
            if "value" not in record:
                continue
            group = groups.setdefault(_had_examples(record), [])
            if (label := self._labels.label_at(position)) and label.input:
                group.append((Example(row.name, row, label), answer_of(row, record, self._output)))
        for had_examples, group in groups.items():
            which = f"Answers {'with' if had_examples else 'without'} examples: " if len(groups) > 1 else ""
            calibration = self._fitted(group, precision or PRECISION)
            if calibration is None:
                consequence = "nothing is accepted" if precision else "no precision is promised"
                yield f"{which}None of their values is labelled, so {consequence}."
            elif precision or calibration.threshold is not None:
                self._calibrations[had_examples] = calibration
                yield f"{which}{calibration}"
            else:
                more = f" That takes about {calibration.more_labels:,} more." if calibration.more_labels else ""
                yield f"{which}The labels cannot promise {PRECISION:.0%} precision, so the threshold is 0.5.{more}"

    def _fitted(self, group: list[tuple[Example, Answer]], precision: float) -> Calibration | None:
        if not group:
            return None
        examples, answers = zip(*group, strict=True)
        try:
            labelled = LabelledSet(examples, self._output, precision=precision, exact=False)
        except NothingToJudge:
            return None
        return labelled.judge(answers, "", seconds=None).calibration

    def answers(self) -> Iterator[tuple[Row, Reviewed]]:
        for position, (row, record) in enumerate(with_records(self._inputs, self._store)):
            threshold = self._threshold
            if "value" in record and (calibration := self._calibrations.get(_had_examples(record))):
                record, threshold = under_calibration(row, record, self._output, calibration), None
            yield row, Reviewed(record, self._labels.label_at(position) if self._labels else None, threshold)

    def lines(self, *, has_confidences: bool, has_examples: bool) -> Iterator[str]:
        """Say how much is doubtful."""
        if self._labels:
            answers: Iterator[Reviewed] = (answer for _, answer in self.answers())
        else:
            # The inputs need not be read again, which for documents is slow.
            answers = (Reviewed(record, None, self._threshold) for record in self._store.records())
        unchecked = doubtful = without_examples = 0
        thresholds = set()
        for answer in answers:
            thresholds |= {answer.threshold} if answer.unchecked else set()
            unchecked += len(answer.unchecked)
            doubtful += len(answer.doubtful)
            without_examples += not (answer.is_complete or "error" in answer.record or _had_examples(answer.record))
        if has_examples and without_examples:
            yield f"Answers that were given without examples: {without_examples:,}. To ask again, name a new RESULTS."
        if unchecked and has_confidences:
            is_one = len(thresholds) == 1 and max(thresholds) <= 1
            which = f"Values with a confidence below {max(thresholds)}" if is_one else "Doubtful values"
            yield f"{which}: {doubtful:,} of {unchecked:,}"
        elif doubtful:
            yield f"Doubtful places, in dispute or where a value was left out: {doubtful:,}"

    def page(self, job: str) -> str:
        failed: list[tuple[str, str]] = []

        def doubted() -> Iterator[Doubted]:
            for row, answer in self.answers():
                if error := answer.record.get("error"):
                    first_line, _, _ = error["message"].partition("\n")
                    failed.append((row.name, f"{error['type']}: {first_line}"))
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
