"""The record of how a plan differs from the caller's schema."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

ChangeKind = Literal["rewritten", "client", "narrowed"]


@dataclass(frozen=True, slots=True)
class Change:
    """One difference between a schema and the form that is sent.

    `kind` is "rewritten" (said another way, with nothing lost), "client" (the server does not enforce it, the client
    does) or "narrowed" (the server cannot produce some values that are valid).
    """

    #: The subschema, in the caller's schema.
    pointer: str
    kind: ChangeKind
    keyword: str
    message: str

    def __str__(self) -> str:
        return f"{self.pointer or '(root)'}: {self.keyword}: {self.message}"
