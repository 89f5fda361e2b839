"""The arguments of a `Remote`: their checks, and which of them a copy with other arguments takes over."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from jsonrail._types._errors import ConfigError
from jsonrail.backends._protocols import Api, Dialect, DialectName, check_mappings
from jsonrail.backends._remote._credentials import KEY_HEADERS, Key, KeyFunction, is_secret_name

if TYPE_CHECKING:
    import httpx


class Arguments(TypedDict, total=False):
    """`Remote` describes each of these."""

    model: str
    base_url: str | None
    api_key: Key | KeyFunction | None
    dialect: DialectName | Dialect
    api: Api | None
    headers: Mapping[str, Key] | None
    extra_body: Mapping[str, Any] | None
    proxy: str | None
    http_client: httpx.AsyncClient | None
    max_connections: int
    api_version: str | None
    rpm: float | None
    tpm: float | None
    project: str | None
    region: str | None
    credentials: object | None


def checked(arguments: Arguments) -> Arguments:
    """Raise a `ConfigError` for a mistake. The mappings are copied, so later changes to them reach no `replace`."""
    model, max_connections = arguments["model"], arguments["max_connections"]
    if not (isinstance(model, str) and model.strip()):
        hint = 'Write Remote("my-model", base_url=...). `jsonrail probe URL` lists the models of a server.'
        raise ConfigError("Remote needs the model's name.", hint=hint)
    if "://" in model:
        raise ConfigError("The model's name is a URL.", hint='Write Remote("my-model", base_url="http://...").')
    if not (isinstance(max_connections, int) and max_connections >= 1):
        raise ConfigError(f"max_connections is {max_connections!r}.", hint="Give a whole number from 1.")
    for name, rate in (("rpm", arguments["rpm"]), ("tpm", arguments["tpm"])):
        is_positive = isinstance(rate, int | float) and not isinstance(rate, bool) and 0 < rate < math.inf
        if rate is not None and not is_positive:
            raise ConfigError(f"{name} is {rate!r}.", hint="Give a positive number, or None if the limit is not known.")
    headers, extra_body = arguments["headers"], arguments["extra_body"]
    check_mappings(headers=headers, extra_body=extra_body)
    return arguments | Arguments(headers=dict(headers or {}), extra_body=dict(extra_body or {}))


def replaced(arguments: Arguments, changes: Arguments, *, is_another_address: bool) -> Arguments:
    """Apply the changes. A secret stays behind if the address is another, and a key if there is a new one."""
    if unknown := changes.keys() - arguments.keys():
        raise ConfigError(f"Remote has no argument {min(unknown)}.", hint=f"It has {', '.join(arguments)}.")
    headers, client = arguments["headers"] or {}, arguments["http_client"]
    kept: dict[str, Key]
    if is_another_address:
        kept = {name: value for name, value in headers.items() if isinstance(value, str) and not is_secret_name(name)}
        if client and "http_client" not in changes and (client.auth or any(map(is_secret_name, client.headers))):
            raise ConfigError(
                "The http_client has credentials, which are not for the new address.",
                hint="Give replace an http_client too, or http_client=None.",
            )
    elif changes.get("api_key") is not None or changes.get("credentials") is not None:
        kept = {name: value for name, value in headers.items() if name.strip().lower() not in KEY_HEADERS}
    else:
        return arguments | changes
    return arguments | {"api_key": None, "credentials": None, "headers": kept} | changes
