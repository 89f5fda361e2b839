"""Reads a value that was sent as JSON text inside a string."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import Any

from jsonrail_schema._rewrite._events import unique_members, wrong_form
from jsonrail_schema._values._values import abbreviate, exact_decimal


def parse_json_text(text: str) -> Any:
    """The value, with no digit lost. Text that does not even start as JSON is a string that the model did not quote."""
    try:
        return json.loads(
            text, strict=False, parse_float=_exact_number, parse_constant=_refuse, object_pairs_hook=unique_members
        )
    except (ValueError, ArithmeticError, RecursionError) as error:
        if text.lstrip().startswith(("{", "[", '"')):
            raise wrong_form(f"{abbreviate(text)} must hold one whole JSON value") from error
        return text


def _exact_number(digits: str) -> float | Decimal:
    """A float if it has the same digits, and otherwise a Decimal."""
    nearest, exact = float(digits), Decimal(digits)
    return nearest if exact_decimal(nearest) == exact else exact


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")
