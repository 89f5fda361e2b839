"""`wrap`: an OpenAI client whose chat and responses calls go through the attempt loop."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeVar

from jsonrail._types._errors import ConfigError
from jsonrail._types._options import Hook, Options, Settings, Timeouts

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI

    from jsonrail.guard import Limits

ClientT = TypeVar("ClientT", bound="OpenAI | AsyncOpenAI")


def wrap(
    client: ClientT,
    *,
    dialect: str = "auto",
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
