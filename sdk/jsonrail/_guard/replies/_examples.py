"""Telling an answer from an example that the model made up because it has none.

    I cannot find a person. If there were one, I would write {"name": "John Doe"}.

The document is valid, and the only one. What gives it away is that none of its strings comes from the prompt, and the
prose around it. Either sign alone proves nothing: a model may be asked to invent, and may remark that a field is
missing.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from jsonrail._guard._errors import invalid
from jsonrail._guard.replies._answers import Candidate, Prominence
from jsonrail._types._errors import Refused
from jsonrail._types._guard_options import GuardOptions

_DECLINES = re.compile(
    r"\b(?:cannot|(?:ca|could|wo|did|do|does|is)n['\u2019]t|(?:could|did|do|does|is|are) not|unable|not able|no \w+)\b",
    re.IGNORECASE,
)
_SUPPOSES = re.compile(
    r"\b(?:example|for instance|e\.g|hypothetical|placeholder|dummy|fictional|made.up|illustrat"
    r"|if (?:there|it|one) (?:were|was|had|did)|(?:would|could|might) (?:look|write|have been))",
    re.IGNORECASE,
)
#: Prose that has finished one sentence and begun another, in any language.
_SECOND_SENTENCE = re.compile(r"[^\W\d]{2}(?:[.!?]\s+|\N{IDEOGRAPHIC FULL STOP})\w")
#: How many of a document's values are looked up.
_MAX_VALUES = 50


def reject_example(answer: Candidate, prose: str, schema: object, options: GuardOptions) -> None:
    """Raise if the answer that was picked is only an example. `prose` is the text around it."""
    is_disowned = _SUPPOSES.search(prose) and _DECLINES.search(prose)
    is_aside = answer.prominence is Prominence.IN_SENTENCE and options.prompt and _SECOND_SENTENCE.search(prose)
    if not (is_disowned or is_aside):
        return
    values = list(islice(_values(answer.document.builder.value), _MAX_VALUES))
    strings = [value for value in values if isinstance(value, str) and len(value) > 2]
    material = "\n".join((*options.prompt, options.source.text if options.source else "")).casefold()
    if not values or any(string.casefold() in material for string in strings):
        return

    offset = answer.document.start
    if is_disowned:
        # Asked again for nothing but JSON, the model would give the example.
        message = f"The model has no answer, and gave only an example: {' '.join(prose.split())!r:.200}"
        raise Refused(message, offset=offset, hint="If the text may have no answer, let the output be None.")
    schema_text = str(schema)
    if strings and not any(string in schema_text for string in strings):
        raise invalid("The JSON stands inside a remark, and may be only an example.", "ambiguous", offset=offset)


def _values(value: Any) -> Iterator[Any]:
    """Yield the scalars other than null."""
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _values(member)
    elif value is not None:
        yield value
