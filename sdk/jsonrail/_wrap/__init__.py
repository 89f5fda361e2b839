"""`wrap`: an OpenAI client whose chat and responses calls go through the attempt loop.

This package holds only what is particular to the openai package. The protocols themselves are read in
`jsonrail.backends._protocols`, as they are for `Remote`.

- `_client` takes over the client's requests, and `_call` runs each through the loop. `_stand_in`, `_observers` and
  `_policy` keep what the program has set up around its client, and `_resources` brings its Python types along.
- `_requests`, `_tools` and `_job` vary the program's request for each attempt, and `_backend` sends it.
- `_frames` keeps the server's frames as they are read. `_reply`, with a subclass for each API, passes them on, and
  `_document` checks the JSON in them. Tool calls are read and retried by `jsonrail._calls.tools`, as for `Tools`.
"""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal, TypeVar

from jsonrail._types._errors import ConfigError
from jsonrail._types._guard_options import Limits
from jsonrail._types._options import Hook, Options, Settings, Timeouts

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI

    from jsonrail.backends._protocols import Dialect, DialectName

ClientT = TypeVar("ClientT", bound="OpenAI | AsyncOpenAI")


def wrap(
    client: ClientT,
    *,
    dialect: DialectName | Dialect = "auto",
    timeouts: Timeouts | None = None,
    max_attempts: int | None = None,
    backoff: float = 0.5,
    repair: bool = True,
    limits: Limits | None = None,
    schema_in_prompt: bool = False,
    on_attempt: Hook | None = None,
    on_invalid: Literal["raise", "return"] = "raise",
) -> ClientT:
    """A copy of `client` whose calls get jsonrail's rewriting, deadlines, validation and retries.

    The copy shares the original's connections and credentials, and the original stays as it was.

    Args:
        client: An `OpenAI` or `AsyncOpenAI` client, or an Azure one.
        dialect: The kind of server, as a name or a `Dialect`. "auto" goes by the host's name, and then by the marks on
            the server's replies. The address, the key and the headers are always the client's own.
        timeouts: The deadlines of each call.
        max_attempts: How many replies a call with a schema or tools may ask for, 3 by default. The client's
            `max_retries` then counts the server's failures. If it is given, no call makes more requests in all.
        backoff: The seconds to wait before the first retry of a server's error.
        repair: Whether to read text that is almost JSON.
        limits: The limits on a reply's size and on its loops.
        schema_in_prompt: Whether to describe the output in the prompt even when the server enforces it.
        on_attempt: A function, sync or async, that is called with each `Attempt`.
        on_invalid: What happens when no reply is valid. "return" hands the last whole reply to the program's own
            checks, which suits a framework that tells the model of a mistake and asks again.

    Raises:
        ConfigError: The openai package is not installed, or an argument cannot be used.
    """
    if find_spec("openai") is None:
        raise ConfigError("wrap needs the openai package.", hint='In a clone of jsonrail, run: pip install ".[openai]"')
    if on_invalid not in ("raise", "return"):
        raise ConfigError(f"on_invalid is {on_invalid!r}.", hint='Give "raise" or "return".')
    from jsonrail._wrap._client import wrapped_copy
    from jsonrail._wrap._policy import CallPolicy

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
    policy = CallPolicy(
        Settings().updated(options),
        has_max_attempts=max_attempts is not None,
        has_timeouts=timeouts is not None,
        returns_invalid=on_invalid == "return",
    )
    return wrapped_copy(client, dialect, policy)
