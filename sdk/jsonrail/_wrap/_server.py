"""What a wrapped client knows of its server. It sends no probe, so wrapping adds no kind of request."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial

from jsonrail._calls.recovery._avoided import Avoided
from jsonrail._wrap._requests import ProgramRequest
from jsonrail.backends._base import JsonObject, JsonSchema, Profile
from jsonrail.backends._protocols import GENERIC, Amender, Dialect, Fields, dialect_of_reply, profile_of

logger = logging.getLogger("jsonrail")

_REMEMBERED_WARNINGS = 1024


class KnownServer:
    """One model at one address. Without a dialect, it counts as generic until a reply shows what it is."""

    def __init__(self, name: str, dialect: Dialect | None) -> None:
        self.name = name
        self.avoided = Avoided()
        self.amender = Amender(partial(logger.warning, "%s %s.", name))
        self._dialect = dialect
        #: Logs a warning, unless it has been logged lately.
        self.warn_once = lru_cache(_REMEMBERED_WARNINGS)(partial(logger.warning, "%s"))

    def dialect_for(self, request: ProgramRequest) -> Dialect:
        """The dialect, speaking the request's protocol. The package has neither Anthropic's own nor Ollama's."""
        dialect = self._dialect or GENERIC
        return dialect if dialect.api == request.api else replace(dialect, api=request.api)

    def profile_for(self, request: ProgramRequest) -> Profile:
        profile = profile_of(self.dialect_for(request))
        if not request.checked:
            # A chat may rely on the server to forget its oldest turns.
            return replace(profile, cuts_prompts=False)
        if request.functions:
            # Servers refuse a grammar beside tools.
            return replace(profile, takes=profile.takes & {JsonSchema, JsonObject})
        return profile

    def notice(self, headers: Mapping[str, str], frame: Fields | None = None) -> None:
        """Learn the dialect from the marks that self-hosted servers leave on their replies."""
        self._dialect = self._dialect or dialect_of_reply(headers, frame)
