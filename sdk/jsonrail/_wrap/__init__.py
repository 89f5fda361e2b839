"""`wrap`: an OpenAI client whose chat and responses calls go through the attempt loop.

This package holds only what is particular to the openai package. The protocols themselves are read in
`jsonrail.backends.protocols`, as they are for `Remote`.

- `_client` takes over the client's requests, and `_call` runs each through the loop.
- `_requests` and `_job` vary the program's request for each attempt, and `_backend` sends it through the client.
- `_reply`, with a subclass for each API, passes the server's frames on. A `_channel` checks each document in them.
"""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeVar

from jsonrail._types._errors import ConfigError
from jsonrail._types._options import Hook, Options, Settings, Timeouts

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI

    from jsonrail.backends.protocols import Dialect
    from jsonrail.guard import Limits

ClientT = TypeVar("ClientT", bound="OpenAI | AsyncOpenAI")


def wrap(
    client: ClientT,
    *,
    dialect: str | Dialect = "auto",
    timeouts: Timeouts | None = None,
    max_attempts: int | None = None,
    backoff: float = 0.5,
    repair: bool = True,
    limits: Limits | None = None,
    schema_in_prompt: bool = False,
    on_attempt: Hook | None = None,
) -> ClientT:
    """A copy of `client` whose calls get jsonrail's rewriting, deadlines, validation and retries.

    The copy shares the original's connections and credentials, and the original stays as it was.

    Args:
        client: An `OpenAI` or `AsyncOpenAI` client, or an Azure one.
        dialect: The kind of server, as a name or a `Dialect`. "auto" goes by the host's name, and then by the marks on
            the server's replies. The address, the key and the headers are always the client's own.
        timeouts: The deadlines of each call.
        max_attempts: How many requests a call with a schema or tools may make, 3 by default. If it is given, it also
            caps the client's own retries of other calls.
        backoff: The seconds to wait before the first retry of a server's error.
        repair: Whether to read text that is almost JSON.
        limits: The limits on a reply's size and on its loops.
        schema_in_prompt: Whether to describe the output in the prompt even when the server enforces it.
        on_attempt: A function, sync or async, that is called with each `Attempt`.

    Raises:
        ConfigError: The openai package is not installed, or an argument cannot be used.
    """
    if find_spec("openai") is None:
        raise ConfigError("wrap needs the openai package.", hint='In a clone of jsonrail, run: pip install ".[openai]"')
    from jsonrail._wrap._client import guarded

    options = Options(
        timeouts=timeouts or Timeouts(),
        backoff=backoff,
        repair=repair,
        limits=limits,
        schema_in_prompt=schema_in_prompt,
        on_attempt=on_attempt,
    )
    if max_attempts is not None:
        options["max_attempts"] = max_attempts
    return guarded(client, dialect, Settings().updated(options), capped=max_attempts is not None)
