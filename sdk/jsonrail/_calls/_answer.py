"""What a call gets back: a valid value, and all that is known about how the model wrote it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jsonrail._calls._question import Question
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._types._events import Repair
from jsonrail._types._evidence import DEFAULT_THRESHOLD, Evidence
from jsonrail._types._features import FeatureTable
from jsonrail._types._prompts import Message
from jsonrail._types._result import Attempt, Result, Timings
from jsonrail.backends._base import TokenLogprob
from jsonrail_schema import JsonrailError
from jsonrail_schema._for_sdk import BranchChoice


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Written:
    """What the model wrote for one output: a whole reply, or the arguments of one tool call."""

    #: Where this stands in the answer's data.
    pointer: str = ""
    #: The name of the tool whose arguments these are.
    tool: str | None = None
    output: CompiledOutput
    #: The validated value, and the same as plain JSON data in the caller's shape, with every digit.
    value: Any
    data: Any
    #: For each JSON document, the classes of unions that the model chose, where the data cannot tell them.
    branches: Sequence[Sequence[BranchChoice]]
    text: str
    reasoning: str
    #: The start and end in `text` of each scalar, and the tokens of `text`. They are empty without evidence.
    positions: Mapping[str, tuple[int, int]]
    logprobs: Sequence[TokenLogprob]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Answer:
    """The valid answer to a question. It never changes: a strategy that adds to one makes a new one."""

    question: Question
    #: The validated value, and the same as plain JSON data in the caller's shape, with every digit.
    value: Any
    data: Any
    #: The value is made of these. Only a `Tools` output has any other number than one.
    written: Sequence[Written]
    #: The reply as the model wrote it, and as an assistant message in the caller's shape.
    text: str
    message: Message
    reasoning: str
    repairs: tuple[Repair, ...]
    attempts: tuple[Attempt, ...]
    timings: Timings
    #: The evidence for each scalar, by its pointer, once it has been gathered. Until then it has only the doubts.
    evidence: Mapping[str, Evidence] | None = None
    #: By pointer, the rivals of a value, and the lines that a list seems to have left out.
    conflicts: Mapping[str, Sequence[Evidence]] = field(default_factory=dict)
    uncovered: Mapping[str, Sequence[tuple[int, int]]] = field(default_factory=dict)
    #: Whether a second model was asked, and then the first one's answer.
    escalated: bool = False
    first: Answer | None = None
    #: Why the second model gave no answer.
    escalation_error: JsonrailError | None = None
    #: What a calibration makes the confidences from, and the confidence from which it accepts a value.
    features: FeatureTable | None = None
    threshold: float | None = DEFAULT_THRESHOLD

    @classmethod
    def from_data(
        cls, question: Question, value: Any, data: Any, branches: Sequence[Sequence[BranchChoice]], text: str
    ) -> Answer:
        """Make an answer that no one reply gave, such as a stored or a merged one. It has no attempts or repairs."""
        written = Written(
            output=question.output,
            value=value,
            data=data,
            branches=branches,
            text=text,
            reasoning="",
            positions={},
            logprobs=(),
        )
        return cls(
            question=question,
            value=value,
            data=data,
            written=[written],
            text=text,
            message={"role": "assistant", "content": text},
            reasoning="",
            repairs=(),
            attempts=(),
            timings=Timings(None, 0.0),
        )

    def result(self) -> Result[Any]:
        """Return the part of the answer that the caller gets."""
        result = Result(
            value=self.value,
            text=self.text,
            reasoning=self.reasoning,
            repairs=self.repairs,
            timings=self.timings,
            attempts=self.attempts,
            _conversation=(*self.question.prompt, self.message),
        )
        if self.evidence is None:
            return result
        source = self.question.source
        return replace(
            result,
            evidence=self.evidence,
            source=source.text if source else None,
            conflicts=self.conflicts,
            uncovered=self.uncovered,
            escalated=self.escalated,
            first=self.first.result() if self.first else None,
            features=self.features,
            threshold=self.threshold,
            # These hold the files' bytes, which a caller who wants no evidence must not be made to keep.
            files=self.question.files if self.evidence else None,
        )
