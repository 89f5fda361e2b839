import json

from hypothesis import given
from hypothesis import strategies as st

from jsonrail._calls._modes import Mode
from jsonrail._calls.judging._guarded_reply import Reading
from jsonrail._outputs._output import compile_output
from jsonrail._types._guard_options import GuardOptions
from jsonrail._wrap._document import CheckedDocument
from jsonrail.backends import Profile

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False, width=32)
    | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
)


def through(text, size):
    document = CheckedDocument(
        Reading("test", Profile(), GuardOptions()), Mode("prompt", compile_output({})), live=True
    )
    return "".join(document.feed(text[start : start + size]) for start in range(0, len(text), size)) + document.close()


@given(VALUES, st.integers(1, 9))
def test_the_pieces_of_a_live_document_add_up_to_the_value(value, size):
    assert json.loads(through(json.dumps(value, indent=1), size)) == value


def test_no_digit_is_lost():
    text = '{"a": [0.12345678901234567890123, 123456789012345678901234567890]}'
    assert through(text, 3) == text
