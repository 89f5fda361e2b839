import json

import jsonschema
import openai
import pytest
from pydantic import BaseModel, Field

from jsonrail import wrap
from tests.support.cases import CHARACTER

pytestmark = pytest.mark.live


class Booking(BaseModel):
    # Sent as they are, `\d` and this length make llama-server drop the whole schema.
    code: str = Field(pattern=r"^[A-Z]{2}\d{3}$")
    guest: str = Field(max_length=5000)


@pytest.mark.parametrize("dialect", ["auto", "llamacpp"])
def test_llama_server_through_a_wrapped_client(llama_server, dialect):
    attempts = []
    ask = {"model": llama_server.model, "temperature": 0, "max_tokens": 200}
    booking = [{"role": "user", "content": "As JSON, the code and the guest: booking QX441 is for Ada."}]
    with openai.OpenAI(base_url=llama_server.base_url, api_key="none") as original:
        client = wrap(original, dialect=dialect, on_attempt=attempts.append)
        completion = client.chat.completions.create(
            **ask,
            messages=[{"role": "user", "content": "Give me a character description"}],
            response_format={"type": "json_schema", "json_schema": {"name": "character", "schema": CHARACTER}},
        )
        # By now "auto" has recognised the server, and so sends it the pattern.
        with client.chat.completions.stream(**ask, messages=booking, response_format=Booking) as stream:
            assert isinstance(stream.get_final_completion().choices[0].message.parsed, Booking)
    jsonschema.validate(json.loads(completion.choices[0].message.content), CHARACTER)
    assert completion.usage.completion_tokens > 0
    assert [(attempt.mode, attempt.error) for attempt in attempts] == [("full", None)] * 2
