"""One JSON document inside a reply, such as a message's content or a tool call's arguments."""

from __future__ import annotations

import json
from typing import Any

from jsonrail._wrap._json_writer import JsonWriter
from jsonrail.backends._base import Delta
from jsonrail.calls._pacing import Pacer
from jsonrail.calls._reading import GuardedReply, taken_back
from jsonrail.guard import Restart
from jsonrail_schema._for_sdk import dumps


class Channel:
    """Takes the model's text and gives clean JSON in the program's shape: as it grows if `live`, or else at the end."""

    def __init__(self, reading: GuardedReply, *, live: bool, tool: str | None = None) -> None:
        self.reading = reading
        #: The tool whose arguments these are, or `None` for a message's content.
        self.tool = tool
        self.closed = False
        # A value that is not in the source takes the list item around it along, which a stream could not take back.
        self._live = live and not reading.compiled.has_quoted
        # Pydantic reads a JSON number as a float, so a Decimal keeps its digits only in a string.
        self._dump = _dumps_quoting_decimals if reading.compiled.has_decimals else dumps
        self._writer = JsonWriter(self._dump)
        self._pacer = Pacer(exact=True)
        self._written: list[str] = []

    @property
    def written(self) -> str:
        """All the text that has been given out."""
        return "".join(self._written)

    @property
    def labelled_text(self) -> str:
        """The model's text, as it is shown to the model again if it fails."""
        return self.reading.text if self.tool is None else f"Call to {self.tool}: {self.reading.text}"

    @property
    def text_hides_classes(self) -> bool:
        """Whether the text fits several classes of a union, so that only `reading.value` has the one that was meant."""
        return self.reading.value is not None and bool(self.reading.guard._branch_choices())

    def feed(self, text: str) -> str:
        """Check more of the model's text, and return what can be given out for it."""
        if self.closed:
            return ""
        for events in self.reading.feed(Delta(text=text)):
            if self._written and any(type(event) is Restart for event in events):
                raise taken_back()
        if not self._live or self.reading.guard.tentative:
            return ""
        partial = self._pacer.partial(self.reading)
        if partial is Pacer.NOTHING:
            return ""
        return self._give(self._writer.extend(partial, whole=False))

    def close(self) -> str:
        """Validate the document, and return the rest of its text. Only then does the text become whole JSON."""
        if self.closed:
            return ""
        list(self.reading.finish())
        self.closed = True
        value = self.reading.guard.snapshot(exact=True)
        if self._written or self._differs_from_text(value):
            return self._give(self._writer.extend(value, whole=True))
        return self._give(self.reading.text)

    def set_aside(self) -> str:
        """Close on text that is no answer. It is left out if the package would try to parse it as a Python type."""
        self.closed = True
        return self._give(self.reading.text) if self.reading.compiled.adapter is None else ""

    def _differs_from_text(self, value: Any) -> bool:
        """Whether the program would get another value if it parsed the model's own text."""
        # A quoted value comes back in the source's spelling, and that is not reported as a repair.
        if self.reading.guard.repairs or self.reading.reshapes or self.reading.compiled.has_quoted:
            return True
        return self._dump is not dumps and self._dump(value) != dumps(value)

    def _give(self, text: str) -> str:
        self._written.append(text)
        return text


def _dumps_quoting_decimals(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
