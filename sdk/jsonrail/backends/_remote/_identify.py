"""Finds out which server is at an address.

Routes alone mislead, since servers imitate each other's. So a probe first reads `GET /v1/models`, where most servers
name themselves as the owner of their models, and then asks that server's own page for its version. If none is named,
it tries the version page of each server that could have written the list.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import anyio

from jsonrail._types._errors import ConnectionFailed
from jsonrail.backends._protocols import (
    GENERIC,
    Dialect,
    Fields,
    candidates_for_model_list,
    classify,
    dialect_of_model_list,
    dialect_of_reply,
)
from jsonrail.backends._remote._address import Address
from jsonrail_schema import JsonrailError

if TYPE_CHECKING:
    from jsonrail.backends._remote._transport import Transport

_PAGE_BYTES = 8 << 20
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Identity:
    """What a server says about itself."""

    #: The name of its dialect.
    dialect: str
    version: str | None = None
    models: tuple[str, ...] = ()


class ServerProbe:
    """One round of questions. If it is cut short, what had been learnt still counts."""

    def __init__(self, transport: Transport, address: Address, known: Dialect | None) -> None:
        #: The server's dialect, once something has shown it for certain.
        self._certain = known
        #: No answer was of a kind that could be different in a minute.
        self.conclusive = True
        #: The error with which the server refused to list its models for this key, if it did.
        self.refusal: JsonrailError | None = None
        self._version: str | None = None
        self._owners: dict[str, str] = {}
        self._transport = transport
        self._address = address

    @property
    def dialect(self) -> Dialect:
        return self._certain or GENERIC

    async def run(self, seconds: float) -> Identity:
        with anyio.move_on_after(seconds) as time_limit:
            try:
                await self._list_models()
                await self._find_version()
            except ConnectionFailed as error:
                # Some servers hang up on a route that they lack. One that is not there at all fails the call.
                if not self._transport.had_connected(error):
                    raise
                self.conclusive = False
        if time_limit.cancelled_caught:
            self.conclusive = False
        return Identity(self.dialect.name, self._version, tuple(self._owners))

    async def _list_models(self) -> None:
        page, headers = await self.page(f"{self._address.path}/models")
        self._owners = _owners(page)
        self._certain = self._certain or dialect_of_model_list(self._owners) or dialect_of_reply(headers)

    async def _find_version(self) -> None:
        candidates = [self._certain] if self._certain else candidates_for_model_list(self._owners)
        for dialect in candidates:
            version_page = dialect.quirks.version_page
            if version_page is None:
                continue
            page, _ = await self.page(self._address.root + version_page.path)
            genuine = self._certain or version_page.marker_field is None or version_page.marker_field in page
            version = page.get(version_page.field)
            if genuine and isinstance(version, str):
                self._certain, self._version = dialect, version
                if version_page.lacks_tools and version_page.lacks_tools(page):
                    self._certain = replace(dialect, quirks=replace(dialect.quirks, takes_tools=False))
                return

    async def page(self, path: str, query: bytes | None = None) -> tuple[Fields, Mapping[str, str]]:
        """The JSON object at a path, which is empty if there is none, and the response's headers."""
        async with self._transport.open(path, query) as response:
            body = await response.read_up_to(_PAGE_BYTES, math.inf)
        if response.status == 401 and path.endswith("/models"):
            server = f"The server at {self._address.place}"
            self.refusal = classify(response.status, response.headers, body, server=server, secrets=response.secrets)
        if response.status in _TRANSIENT_STATUSES:
            self.conclusive = False
        try:
            page = json.loads(body)
        except (ValueError, RecursionError):
            page = None
        if response.status != 200 or not isinstance(page, dict):
            page = {}
        return page, response.headers


def _owners(model_list: Fields) -> dict[str, str]:
    """The owner of each model in the list, by the model's name."""
    entries = model_list.get("data")
    if isinstance(listed := model_list.get("models"), list) and entries is None:  # Google's own form
        entries = [{"id": entry.get("name")} for entry in listed if isinstance(entry, dict)]
    if not isinstance(entries, list):
        return {}
    models = [entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get("id"), str)]
    return {model["id"]: str(model.get("owned_by")) for model in models}
