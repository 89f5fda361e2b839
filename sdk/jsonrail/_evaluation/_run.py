"""`evaluate`: one call for each labelled example and each model."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import anyio

from jsonrail._bulk._run import is_fatal
from jsonrail._calls._size import in_thread
from jsonrail._calls.prompting._messages import to_messages
from jsonrail._client._async import Client
from jsonrail._evaluation._fields import root_field
from jsonrail._evaluation._judging import Judge, Verdict
from jsonrail._evaluation._labels import LabelledFields
from jsonrail._evaluation._report import JudgedCall, ModelReport, make_report
from jsonrail._evaluation._tables import as_text
from jsonrail._evidence._identity import field_digests
from jsonrail._outputs._json_data import json_data
from jsonrail._outputs._output import compile_output
from jsonrail._types._errors import ConfigError
from jsonrail._types._label import Label
from jsonrail._types._options import Task
from jsonrail._types._prompts import Prompt
from jsonrail._types._result import Result, Usage
from jsonrail_schema import JsonrailError

_PAIRS_HINT = 'Give a list of (prompt, expected value) pairs, such as [("Send it to Oslo.", {"city": "Oslo"})].'


@dataclass(frozen=True)
class Evaluation:
    """The results of `evaluate`. Print it to get tables, or show it in a notebook."""

    #: A report for each model, in the order in which they were given.
    models: Sequence[ModelReport]
    #: The precision for which the thresholds were chosen.
    precision: float

    def __str__(self) -> str:
        return as_text(self.models, self.precision)

    def to_html(self) -> str:
        """Return a self-contained page: the tables, two plots of confidence, and the doubtful values."""
        from jsonrail._evaluation._page import evaluation_page

        return evaluation_page(self.models, self.precision)

    def _repr_html_(self) -> str:
        return self.to_html()


async def evaluate(
    clients: Client | Mapping[str, Client],
    labelled: Iterable[tuple[Prompt | Task, Any]],
    output: Any,
    *,
    precision: float = 0.95,
    exact: bool = False,
    concurrency: int = 16,
    progress: bool = False,
) -> Evaluation:
    """Measure how often each field is right, and fit a calibration that says which values can be accepted.

    Args:
        clients: The client to measure, or several by name. Each makes its calls with its own options, such as `system`,
            `examples` and `samples`. They run one after another, and are left open.
        labelled: Pairs of a prompt and the right answer, which is a value of the output's type or plain data. A field
            that no label has is not judged. A field that only some labels have is expected to be absent in the others.
            A prompt may be a `Task`, to give it a `source` or a `context` of its own.
        output: What to ask for: any output of a call, except `Tagged`.
        precision: The share of the accepted values that must be right. A threshold promises it with 90% confidence.
        exact: Whether strings must be equal to the letter. By default case, spacing and punctuation do not count.
        concurrency: The most calls that run at once.
        progress: Whether to show a progress bar on standard error.

    Raises:
        ConfigError: A label does not fit the output. This is found before any request.
        JsonrailError: The key, the model or the schema is wrong. Any other failure of a call counts against the model.
            If other models have been measured by then, the error has their `Evaluation` as its attribute `evaluation`.
    """
    by_name = {"": clients} if isinstance(clients, Client) else clients
    if not (isinstance(by_name, Mapping) and by_name and all(isinstance(each, Client) for each in by_name.values())):
        raise ConfigError("There is no client to evaluate.", hint='Pass a Client, or a dict such as {"small": client}.')
    examples = []
    for number, pair in enumerate(labelled, 1):
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise ConfigError(f"Example {number} is not a pair.", hint=_PAIRS_HINT)
        examples.append(Example(f"example {number}", *pair))

    # This reads the examples' documents.
    labelled_set = await in_thread(partial(LabelledSet, examples, output, precision=precision, exact=exact))
    reports: list[ModelReport] = []
    try:
        for name, client in by_name.items():
            reports.append(await labelled_set.measure(client, name, concurrency=concurrency, progress=progress))
    except Exception as error:
        if reports:
            vars(error)["evaluation"] = Evaluation(reports, precision)
            error.add_note("Its attribute `evaluation` holds the reports of the models that were measured before.")
        raise
    return Evaluation(reports, precision)


@dataclass(frozen=True)
class Example:
    #: Names the example in errors and reports.
    name: str
    prompt: Prompt | Task
    label: Any


class Answer(NamedTuple):
    """What came of asking one example."""

    outcome: Result[Any] | JsonrailError
    usage: Usage


class NothingToJudge(ConfigError):
    """The labels check no value. They may still correct an answer, by removing an item from a list."""


class LabelledSet:
    """Examples whose labels have been checked against an output, and on which any number of models can be measured."""

    def __init__(self, examples: Sequence[Example], output: Any, *, precision: float, exact: bool) -> None:
        if not (isinstance(precision, int | float) and 0 < precision <= 1):
            raise ConfigError(f"precision is {precision!r}.", hint="Give a share above 0 and at most 1, such as 0.95.")
        if not examples:
            raise ConfigError("There are no labelled examples.", hint=_PAIRS_HINT)
        self._precision = precision
        self._output = output
        self._root = root_field(output, exact=exact)
        self._examples = examples
        self._prompt_keys = [_prompt_key(example) for example in examples]
        self._labels = [_plain_label(example) for example in examples]
        self._labelled = LabelledFields(self._root)
        for example, label in zip(examples, self._labels, strict=True):
            self._labelled.add(label, example.name)

        judge = Judge(self._root, self._labelled)
        if not any(judge.failed(label) for label in self._labels):
            raise NothingToJudge(
                "The labels hold no value to judge.", hint="Give the expected value of at least one field."
            )

    async def measure(self, client: Client, name: str, *, concurrency: int, progress: bool) -> ModelReport:
        """Make a call for each example. Without a `name`, the report is named after the backend that answered."""
        await client.load()
        started = anyio.current_time()
        answers: dict[int, Answer] = {}
        prompts = [example.prompt for example in self._examples]
        async with client.as_completed(
            prompts, self._output, concurrency=concurrency, progress=progress, evidence=True
        ) as finished:
            async for index, outcome in finished:
                if is_fatal(outcome):
                    raise outcome
                answers[index] = Answer(outcome, sum((attempt.usage for attempt in outcome.attempts), Usage()))
        in_order = [answers[index] for index in range(len(prompts))]
        seconds = anyio.current_time() - started
        return await in_thread(partial(self.judge, in_order, name or _backend_name(in_order), seconds=seconds))

    def judge(self, answers: Sequence[Answer], name: str, *, seconds: float | None) -> ModelReport:
        """Compare each example's answer with its label. The answers are in the order of the examples."""
        judge = Judge(self._root, self._labelled)
        calls = []
        for index, (outcome, usage) in enumerate(answers):
            label = self._labels[index]
            call = JudgedCall(
                self._examples[index].name, self._prompt_keys[index], outcome, usage, _verdicts(judge, label, outcome)
            )
            if isinstance(outcome, Result) and (first := outcome.first):
                call = replace(call, first=replace(call, outcome=first, all_verdicts=_verdicts(judge, label, first)))
            calls.append(call)
        return make_report(
            name,
            calls,
            output=field_digests(compile_output(self._output)),
            unscored=sorted(judge.unscored),
            precision=self._precision,
            seconds=seconds,
        )


def _prompt_key(example: Example) -> str:
    try:
        messages = to_messages(example.prompt.prompt if isinstance(example.prompt, Task) else example.prompt)
    except ConfigError as error:
        raise ConfigError(f"The prompt of {example.name} is unusable. {error.message}", hint=error.hint) from error
    return hashlib.sha256(repr(messages).encode()).hexdigest()


def _plain_label(example: Example) -> Any:
    if isinstance(example.label, Label):
        return example.label
    try:
        return json_data(example.label, skip_unset=False)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"The label of {example.name} is not JSON data: {error}", hint=_PAIRS_HINT) from error


def _verdicts(judge: Judge, label: Any, outcome: Result[Any] | JsonrailError) -> list[Verdict]:
    if isinstance(outcome, JsonrailError):
        return judge.failed(label)
    # What is judged is the value that the caller gets, with its defaults and after its validators.
    return judge.answered(label, json_data(outcome.value, skip_unset=False), outcome.evidence)


def _backend_name(answers: Sequence[Answer]) -> str:
    names = dict.fromkeys(attempt.backend for answer in answers for attempt in answer.outcome.attempts)
    return ", ".join(names) or "model"
