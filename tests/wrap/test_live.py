import json

import jsonschema
import openai
import pytest
from pydantic import BaseModel, Field

from jsonrail import Runaway, wrap
from tests.support.cases import CHARACTER
from tests.support.servers import WITH_XGRAMMAR, on

pytestmark = pytest.mark.live


class Booking(BaseModel):
    # Sent as they are, `\d` and this length make llama-server drop the whole schema.
    code: str = Field(pattern=r"^[A-Z]{2}\d{3}$")
    guest: str = Field(max_length=5000)


@on("llamacpp", *WITH_XGRAMMAR)
@pytest.mark.parametrize("named", [False, True], ids=["auto", "named"])
def test_a_server_through_a_wrapped_client(server, named):
    dialect = server.dialect if named else "auto"
    attempts = []
    ask = {"model": server.model, "temperature": 0, "max_tokens": 200}
    booking = [{"role": "user", "content": "As JSON, the code and the guest: booking QX441 is for Ada."}]
    with openai.OpenAI(base_url=server.base_url, api_key=server.api_key or "none") as original:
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
    if server.name == "llamacpp":
        assert [(attempt.mode, attempt.error) for attempt in attempts] == [("full", None)] * 2
    else:
        # xgrammar lets an integer have any number of digits, and this model may not stop writing them.
        assert all(attempt.error is None or isinstance(attempt.error, Runaway) for attempt in attempts)
        assert (attempts[-1].mode, attempts[-1].error) == ("full", None)
