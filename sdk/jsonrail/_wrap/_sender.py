"""A blocking client sends each request from a worker thread, where the program's own functions must not run."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from jsonrail._threads._caller import blocking_caller
from jsonrail._wrap._http import http

#: Where the package keeps an `api_key` that is a function, and Azure's `azure_ad_token_provider`.
_KEY_FUNCTIONS = ("_api_key_provider", "_azure_ad_token_provider")


def sender_for(client: Any, on_response: Callable[[http.Response], None]) -> Any:
    """A copy of the client whose key function and HTTP event hooks run on the caller's thread.

    `on_response` comes before the hooks, so that a deadline can end one that is reading the body.
    """
    caller = blocking_caller()
    assert caller
    sender = copy.copy(client)
    for name in _KEY_FUNCTIONS:
        if function := getattr(client, name, None):
            setattr(sender, name, partial(caller.run_for_worker, function))
    hooks = client._client.event_hooks
    if any(hooks.values()):
        moved = {kind: [partial(caller.run_for_worker, hook) for hook in hooks[kind]] for kind in hooks}
        sender._client = object.__new__(_borrowing_class(client._client.__class__))
        vars(sender._client).update(vars(client._client))
        sender._client.event_hooks = moved | {"response": [on_response, *moved["response"]]}
    return sender


@cache
def _borrowing_class(base: type) -> Any:
    """The package's own HTTP client closes its connections when it is collected, which a copy must not do."""
    return type(base.__name__, (base,), {"__del__": lambda _: None})
