"""Find out which server is at an address. Routes alone mislead, since servers imitate each other's."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import anyio

from jsonrail._types._errors import ConnectionFailed
from jsonrail.backends.remote._address import Address
from jsonrail.backends.remote._dialects import DIALECTS, Dialect

if TYPE_CHECKING:
    from jsonrail.backends.remote._transport import Transport

_PAGE_BYTES = 8 << 20


@dataclass(frozen=True)
class Identity:
    """What a server says about itself."""

    dialect: str
    version: str | None = None
    models: tuple[str, ...] = ()


class Probe:
    """One round of questions. If it is cut short, what had been learnt still counts."""

    def __init__(self, transport: Transport, address: Address, known: Dialect | None) -> None:
        self._identity = Identity(known.name if known else "generic")
        #: No answer was of a kind that could be different in a minute.
        self.conclusive = True
        self._transport = transport
        self._address = address
        self._known = known
        self._server_header = ""

    async def run(self, seconds: float) -> Identity:
        with anyio.move_on_after(seconds):
            try:
                await self._ask()
                return self._identity
            except ConnectionFailed as error:
                # Some servers hang up on a route that they lack. One that is not there at all fails the call.
                if not self._transport.connected(error):
                    raise
        self.conclusive = False
        return self._identity

    async def _ask(self) -> None:
        listed = (await self._get(f"{self._address.api}/models")).get("data")
        entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
        owners = {entry["id"]: str(entry.get("owned_by")) for entry in entries if isinstance(entry.get("id"), str)}
        models = tuple(owners)
        named = next((DIALECTS[name] for name in ("vllm", "sglang", "llamacpp") if name in owners.values()), None)
        certain = self._known or named or (DIALECTS["llamacpp"] if self._server_header == "llama.cpp" else None)
        self._identity = Identity(certain.name if certain else "generic", None, models)
        for dialect in [certain] if certain else _suspects(owners):
            if dialect.version_at:
                path, field = dialect.version_at
                page = await self._get(self._address.root + path)
                genuine = certain or dialect.name != "tgi" or "router" in page
                if genuine and isinstance(version := page.get(field), str):
                    self._identity = Identity(dialect.name, version, models)
                    return

    async def _get(self, path: str) -> dict[str, Any]:
        async with self._transport.open(path) as response:
            body = await response.read_up_to(_PAGE_BYTES, math.inf)
        self._server_header = response.headers.get("server", "")
        self.conclusive &= response.status not in (408, 429, 500, 502, 503, 504)
        try:
            page = json.loads(body)
        except (ValueError, RecursionError):
            return {}
        return page if response.status == 200 and isinstance(page, dict) else {}


def _suspects(owners: dict[str, str]) -> list[Dialect]:
    """The servers that do not give their name as the owner of their models, and whose signs fit this list."""
    signs = {
        "tgi": all(model == owner for model, owner in owners.items()),
        "ollama": all(":" in model or owner == "library" for model, owner in owners.items()),
    }
    return [DIALECTS[name] for name, fits in signs.items() if fits]
