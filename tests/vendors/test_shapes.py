"""The comparison with a vendor's type finds each kind of drift."""

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParams

from tests.vendors.shapes import mismatches


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({}, []),
        ({"random_seed": 1}, ["/random_seed is unknown"]),
        ({"reasoning_effort": "some"}, ["/reasoning_effort cannot be 'some'"]),
        ({"logprobs": 1}, ["/logprobs cannot be 1"]),
        ({"messages": [{"role": "tool", "content": "Done."}]}, ["/messages/tool_call_id is missing"]),
    ],
)
def test_a_mismatch_is_named(change, found):
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]}
    assert mismatches(body | change, CompletionCreateParams) == found
