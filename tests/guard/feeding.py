"""Running a guard over a reply that is cut in different ways."""

from dataclasses import dataclass, field

import pytest

from jsonrail import Guard, OutputError, Restart, TextAdded


@dataclass
class Outcome:
    value: object = None
    #: The class, keyword, pointer and offset.
    fault: tuple | None = None
    repairs: tuple = ()
    error: OutputError | None = field(default=None, compare=False)
    events: list = field(default_factory=list, compare=False)
    #: How many characters had been fed when it raised, or None if it read to the end.
    stopped_at: int | None = field(default=None, compare=False)


def pieces(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def run(output, parts, **options):
    guard, events, fed = Guard(output, **options), [], 0
    try:
        for part in parts:
            fed += len(part)
            events += guard.feed(part)
        fed = None
        value = guard.finish()
    except OutputError as error:
        fault = (type(error), error.keyword, error.pointer, error.offset)
        return Outcome(fault=fault, error=error, events=merged(events + guard.drain()), stopped_at=fed)
    return Outcome(value, repairs=guard.repairs, events=merged(events + guard.drain()))


def merged(events):
    """The events since the last restart, with neighbouring pieces of text joined."""
    found = []
    for event in events:
        if isinstance(event, Restart):
            found = []
        elif found and type(event) is type(found[-1]) is TextAdded and event.pointer == found[-1].pointer:
            found[-1] = TextAdded(event.pointer, found[-1].text + event.text)
        else:
            found.append(event)
    return found


def outcome(output, text, **options):
    """The outcome by character, having checked that it is the same whole, by byte and split at every offset."""
    expected = run(output, text, **options)
    cuttings = [[text], pieces(text, 4), *([text[:cut], text[cut:]] for cut in range(1, min(len(text), 400)))]
    if not any("\ud800" <= char <= "\udfff" for char in text):
        cuttings.append(pieces(text.encode(), 1))
    for parts in cuttings:
        assert run(output, parts, **options) == expected, parts
    return expected


def value(output, text, **options):
    found = outcome(output, text, **options)
    if found.error:
        raise found.error
    return found.value


def error(output, text, **options):
    found = outcome(output, text, **options)
    if not found.error:
        pytest.fail(f"accepted as {found.value!r}")
    return found.error


def stops(output, marked, **options):
    """The class, keyword and pointer of an error that is about the character after `‸` and comes with the last one.

    The fourth item is how many characters lie between those two.
    """
    text, offset = marked.replace("‸", ""), marked.index("‸")
    found = outcome(output, text, **options)
    assert found.stopped_at == len(text), found
    assert found.error.offset == offset
    return *found.fault[:3], len(text) - 1 - offset


def obj(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def array(items, **more):
    return {"type": "array", "items": items, **more}


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
TEXT, COUNT = obj(text=STRING), obj(count=INTEGER)
