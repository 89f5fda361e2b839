"""The fault matrix, through a wrapped client."""

import openai
import pytest

from jsonrail import DeadlineExceeded, Timeouts
from tests.support.faults import FAULTS, PROMPT, Note
from tests.wrap.conftest import done, inside

pytestmark = pytest.mark.anyio

ASK = {"model": "m", "messages": [{"role": "user", "content": PROMPT}], "response_format": Note}


async def parsed(client):
    return await done(client.chat.completions.parse(**ASK))


async def streamed(client):
    async with inside(client.chat.completions.stream(**ASK)) as stream:
        return await done(stream.get_final_completion())


@pytest.mark.parametrize("call", [parsed, streamed])
@pytest.mark.parametrize("fault", [fault for fault in FAULTS if fault.openai_style], ids=lambda fault: fault.name)
async def test_it_ends_as_it_should(serve, fault, call):
    timed = isinstance(fault.right, type) and issubclass(fault.right, DeadlineExceeded)
    timeouts = Timeouts(first_token=1, between_tokens=0.3, reasoning=0.3) if timed else Timeouts(total=20)
    server, client = serve(fault.reply, speaking=fault.dialect, timeouts=timeouts, max_attempts=1)
    if fault.reply.refusal:
        assert (await call(client)).choices[0].message.refusal == fault.reply.refusal
    elif isinstance(fault.right, Note):
        assert (await call(client)).choices[0].message.parsed == fault.right
    else:
        with pytest.raises(fault.right) as raised:
            await call(client)
        assert isinstance(raised.value, openai.OpenAIError)
    if fault.stops_within:
        assert server.wait_closed()
        assert server.requests[0].sent < fault.stops_within
