"""Finding where JSON may start in prose, and how prominent that place is."""

from __future__ import annotations

import re
from enum import Enum, auto

from jsonrail._guard.replies._answers import Prominence
from jsonrail._guard.syntax._tokens import FULL_WIDTH_COLON, QUOTES

#: How much of the prose before a bracket is looked at.
_LOOKBEHIND = 64
#: Longer prose than this is not a bare label.
_LONGEST_LABEL = 400
#: How much of the prose is kept, from its start.
_KEPT = 2000

# What a bracket or a word starts. An "unfinished" pattern matches where the piece ends before that can be told.
_LITERAL = r"(?:true|false|null|True|False|None)\b"
_UNFINISHED_OPENING = re.compile(r"\{\s{0,99}+(?:[/.]|[\w$-]{1,99}+\s{0,9})?\Z|\[\s{0,99}+(?:[/.]|\w{1,5})?\Z")
_OBJECT = re.compile(rf"\{{\s{{0,99}}+(?:[{QUOTES}\s#]|/[/*]|\.\.|[\w$-]{{1,99}}+\s{{0,9}}[:{FULL_WIDTH_COLON}])")
_ARRAY = re.compile(rf"\[\s{{0,99}}+(?:[{QUOTES}{{\[(\d\s-]|/[/*]|\.\.|{_LITERAL})")
_EMPTY = re.compile(r"\{\s{0,99}\}|\[\s{0,99}\]")
_CITATION = re.compile(r"\[\d{1,3}\]")
_QUOTED_BRACKET = re.compile(r""".(?P<quote>["'])(?P<after>[\s.,]|\Z)""")
_SCALAR = re.compile(rf"""(?P<string>["'])|(?P<number>-?[0-9])|(?P<null>(?:null|None)\b)|(?P<boolean>{_LITERAL})""")
_UNFINISHED_SCALAR = re.compile(r"(?:-|[tfnTFN][a-z]{0,4})\Z")

# How the prose before a document ends.
_LINE_START = re.compile(r"\n\s*+`?\Z")
_LABEL = re.compile(r"(?::\**+|[Aa]nswer is)\s++`?\Z")
_VERB = re.compile(r"\s(?:is|are|be|gives|=)\s++`?\Z")
_MEMBER_OR_INDEX = re.compile(r"""(?:[\n,.:{]\s*+["'][^"']*+["'] *+: *+[{\[]|[A-Za-z0-9_\])]\[)\Z""")


class Opening(Enum):
    """What a bracket in prose starts."""

    #: More text is needed to tell.
    UNDECIDED = auto()
    #: Nothing like JSON, as in {name}.
    PROSE = auto()
    #: An object or an array.
    DOCUMENT = auto()
    #: {} or [], where a value is due.
    EMPTY = auto()
    #: [1], where a value is due.
    CITATION = auto()
    #: {} or [] anywhere else.
    MENTION = auto()


class _Block(Enum):
    """The kind of Markdown code block that is open."""

    NONE = auto()
    #: It is marked as JSON, or not marked at all.
    JSON = auto()
    OTHER_CODE = auto()


class Prose:
    """What is remembered of the text between documents, in order to judge the next one."""

    def __init__(self) -> None:
        #: The reply has had nothing but whitespace, reasoning and the opening of a JSON block.
        self.at_start = True
        #: A block that is marked as JSON has just been opened.
        self.awaits_document = False
        self._block = _Block.NONE
        self._recent = "\n"
        self._has_had_document = False
        #: The prose from its first word on, as much of it as is kept.
        self.text = ""

    @property
    def may_be_label(self) -> bool:
        """Whether the prose is short, and is all that the reply has."""
        return len(self.text) <= _LONGEST_LABEL and not self._has_had_document

    @property
    def in_other_code(self) -> bool:
        return self._block is _Block.OTHER_CODE

    @property
    def ends_in_ellipsis(self) -> bool:
        return self._recent.endswith("..")

    def add_whitespace(self, whitespace: str) -> None:
        self._recent = (self._recent + whitespace)[-_LOOKBEHIND:]
        if self.text:
            self.text += whitespace[: _KEPT - len(self.text)]

    def add_word(self, word: str) -> None:
        self.at_start = self.awaits_document = False
        self._recent = (self._recent + word)[-_LOOKBEHIND:]
        self.text += word[: _KEPT - len(self.text)]

    def add_reasoning(self) -> None:
        """What follows a block of reasoning counts as the start of a line."""
        self._recent = "\n"

    def add_document(self) -> None:
        """What follows a document, whole or broken, counts as the middle of a sentence."""
        self.at_start = self.awaits_document = False
        self._recent, self._has_had_document = ".", True

    def add_fence(self, language: str) -> bool:
        """Take a code fence and the word after it. Return whether it opens a block, which that word then names."""
        is_json = language.lower().startswith(("json", "ndjson"))
        self._recent, self.awaits_document = "\n", is_json
        if self._block is not _Block.NONE and not is_json:
            self._block = _Block.NONE
            return False
        if language and not is_json:
            self._block, self.at_start = _Block.OTHER_CODE, False
        else:
            self._block = _Block.JSON
        return True

    def prominence(self) -> Prominence:
        """Return the prominence of a document that starts here."""
        if self.at_start:
            return Prominence.LEADS
        if self._block is _Block.OTHER_CODE:
            return Prominence.WEAK
        if _LINE_START.search(self._recent):
            return Prominence.FENCED if self._block is _Block.JSON else Prominence.OWN_LINE
        return Prominence.AFTER_LABEL if _LABEL.search(self._recent) else Prominence.IN_SENTENCE

    def is_in_sentence(self) -> bool:
        """Whether a value here would come neither at the start of a line nor after a label."""
        return not (_LINE_START.search(self._recent) or _LABEL.search(self._recent))

    def is_member_or_index(self, bracket: str) -> bool:
        """Whether a bracket here is the value of a key whose object was not seen to open, or an index as in a[0]."""
        return _MEMBER_OR_INDEX.search(self._recent + bracket) is not None

    def opening(self, text: str, index: int, *, final: bool) -> Opening:
        """Tell what the bracket at `index` starts."""
        quoted = _QUOTED_BRACKET.match(text, index)
        if quoted and self._recent.endswith(quoted["quote"]):  # Open it with "{".
            return Opening.PROSE if final or quoted["after"] else Opening.UNDECIDED
        if _UNFINISHED_OPENING.match(text, index):
            if not final:
                return Opening.UNDECIDED
            if not text[index + 1 :].strip():
                return Opening.DOCUMENT  # It was cut off after its bracket.

        if _EMPTY.match(text, index):
            return Opening.EMPTY if self._is_value_due() else Opening.MENTION
        if _CITATION.match(text, index):
            return Opening.CITATION if self._is_value_due() else Opening.PROSE
        if _OBJECT.match(text, index) or _ARRAY.match(text, index):
            return Opening.DOCUMENT
        return Opening.PROSE

    def _is_value_due(self) -> bool:
        return not self.is_in_sentence() or _VERB.search(self._recent) is not None


def may_become_scalar(text: str, index: int) -> bool:
    """Whether the text ends in what may be the start of a number or a literal, at `index`."""
    return _UNFINISHED_SCALAR.match(text, index) is not None


def scalar_type_at(text: str, index: int) -> str | None:
    """Return the JSON type of the scalar that starts at `index`, if one does."""
    scalar = _SCALAR.match(text, index)
    return scalar.lastgroup if scalar else None
