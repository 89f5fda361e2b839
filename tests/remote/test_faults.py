"""The fault matrix, through the client and a real socket: no hang, no wrong value, no socket left open."""

import anyio
import pytest

from jsonrail import Client, DeadlineExceeded, Refused, Timeouts
from jsonrail.testing import ScriptedServer
from tests.remote.wire import at
from tests.support.faults import FAULTS, GOOD, NOTE, PROMPT, Note

pytestmark = pytest.mark.anyio

HASTY = Timeouts(first_token=1, between_tokens=0.5, reasoning=0.3, total=20)
PATIENT = Timeouts(total=20)


def client_for(fault, server, attempts):
    # Only the cases that are about a deadline get a short one, so that a busy machine fails no other.
    timed = isinstance(fault.right, type) and issubclass(fault.right, DeadlineExceeded)
    return Client(
        at(server, dialect=fault.dialect), timeouts=HASTY if timed else PATIENT, max_attempts=attempts, backoff=0
    )


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
async def test_one_attempt_ends_as_it_should(fault):
    with ScriptedServer(fault.reply, dialect=fault.dialect) as server:
        async with client_for(fault, server, attempts=1) as client:
            if isinstance(fault.right, Note):
                assert await client.structured(PROMPT, Note) == fault.right
            else:
                with pytest.raises(fault.right) as raised:
                    await client.structured(PROMPT, Note)
                assert raised.value.hint
        assert await anyio.to_thread.run_sync(server.wait_closed)
    (request,) = server.requests
    if fault.stops_within:
        assert request.hung_up
        assert request.sent < fault.stops_within


FINAL = ("the token limit in mid-value", "a proxy's HTML with 200", "endless reasoning")
PASSING = [f for f in FAULTS if isinstance(f.right, type) and f.right is not Refused and f.name not in FINAL]


@pytest.mark.parametrize("fault", PASSING, ids=lambda fault: fault.name)
async def test_a_second_attempt_recovers(fault):
    with ScriptedServer(fault.reply, GOOD, dialect=fault.dialect) as server:
        async with client_for(fault, server, attempts=2) as client:
            result = await client.generate(PROMPT, Note)
    assert result.value == NOTE
    assert isinstance(result.attempts[0].error, fault.right)
