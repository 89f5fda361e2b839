"""Telling an answer from an example that the model made up because it has none.

    I cannot find a person. If there were one, I would write {"name": "John Doe"}.

The document is valid, and the only one. What gives it away is that none of its strings comes from the prompt, and the
prose around it. Either sign alone proves nothing: a model may be asked to invent, and may remark that a field is
missing.

Only English prose is read for its meaning. Prose in another language is not taken to be harmless for that. If it says
more than a lead-in such as "Hier ist er:", the model is asked what it meant.
"""

from __future__ import annotations

import re
from itertools import islice

from jsonrail._guard.replies._answers import Candidate, Prominence
from jsonrail._types._errors import PossibleExample, Refused
from jsonrail._types._guard_options import GuardOptions
from jsonrail_schema._for_sdk import scalars_of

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
#: Nearly every English remark has one of these words.
_ENGLISH = re.compile(
    r"\b(?:the|this|that|here|there|and|with|from|about|which|what|you|your|it|its|she|his|they|their"
    r"|not|have|can|could|would|should)\b",
    re.IGNORECASE,
)
#: What ends a clause, in the common scripts.
_CLAUSE = re.compile(r"([^.,;:!?\n。，、；：！？،؛؟।]*)(.?)", re.DOTALL)  # noqa: RUF001
#: A word, or about as much of a script that has no spaces: Thai, Lao, Burmese, Khmer, Japanese or Chinese.
_WORD = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{1,4}|[\u3040-\u9fff]{1,2}|[^\s\u3040-\u9fff]+")
#: A shorter clause is a greeting or an interjection.
_WORDS_OF_A_STATEMENT = 3
#: How many of a document's values are looked up.
_MAX_VALUES = 50
_HINT = "If the text may have no answer, let the output be None."


def reject_example(answer: Candidate, prose: str, schema: object, options: GuardOptions) -> None:
    """Raise if the answer that was picked is only an example. `prose` is the text around it."""
    is_disowned = _SUPPOSES.search(prose) and _DECLINES.search(prose)
    is_aside = answer.prominence is Prominence.IN_SENTENCE and _SECOND_SENTENCE.search(prose)
    is_unread = not _ENGLISH.search(prose) and _says_more_than_a_lead_in(prose)
    if not (is_disowned or (options.prompt and (is_aside or is_unread))):
        return
    values = list(islice(scalars_of(answer.document.builder.value), _MAX_VALUES))
    strings = [value for value in values if isinstance(value, str) and len(value) > 2]
    material = "\n".join((*options.prompt, options.source.text if options.source else "")).casefold()
    if not values or any(string.casefold() in material for string in strings):
        return

    offset = answer.document.start
    if is_disowned:
        # Asked again for nothing but JSON, the model would give the example.
        message = f"The model has no answer, and gave only an example: {' '.join(prose.split())!r:.200}"
        raise Refused(message, offset=offset, hint=_HINT)
    schema_text = str(schema)
    if strings and not any(string in schema_text for string in strings):
        raise PossibleExample(
            "The JSON stands inside a remark, and may be only an example. If it is the answer, write it alone. "
            "If there is no answer, say so and write no JSON.",
            keyword="ambiguous",
            offset=offset,
            hint=_HINT,
        )


def _says_more_than_a_lead_in(prose: str) -> bool:
    """Whether a statement comes before the last clause. An exclamation, such as "Claro que sí!", is none."""
    clauses = [(text, end) for text, end in _CLAUSE.findall(prose) if any(map(str.isalpha, text))]
    statements = (text for text, end in clauses[:-1] if end not in ("!", "\N{FULLWIDTH EXCLAMATION MARK}"))
    return any(len(_WORD.findall(text)) >= _WORDS_OF_A_STATEMENT for text in statements)
