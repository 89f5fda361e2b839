"""No key reaches an error, however a server repeats it."""

import base64
import html
import json
import traceback
from urllib.parse import quote

import pytest

from jsonrail import JsonrailError, Remote, SyncClient
from jsonrail.testing import Reply, ScriptedServer

KEY = "MadeUp01234+56789/abcdefGHIJ=="
ECHOES = {
    "plain": KEY,
    "in a URL": quote(KEY, safe=""),
    "in a URL in a URL": quote(quote(KEY, safe="")),
    "with a space for its plus": KEY.replace("+", " "),
    "in JSON": json.dumps(KEY).replace("/", "\\/").replace("+", "\\u002B"),
    "in HTML": html.escape(KEY).replace("/", "&#x2F;").replace("+", "&#43;"),
    "cut short": f"{KEY[:17]}...",
    "in lower case": KEY.lower(),
    "in Base64": base64.b64encode(f"Bearer {KEY}".encode()).decode(),
    "in hexadecimal": KEY.encode().hex(),
}


@pytest.mark.parametrize("in_address", [False, True])
@pytest.mark.parametrize("echo", ECHOES.values(), ids=ECHOES)
def test_a_key_that_a_server_repeats_is_hidden(echo, in_address):
    with ScriptedServer(Reply(status=400, error=f"We do not know {echo} here.")) as server:
        signed = {"base_url": f"{server.base_url}?code={KEY}"} if in_address else {"api_key": KEY}
        remote = Remote("m", **{"base_url": server.base_url, "dialect": "vllm"} | signed)
        with SyncClient(remote, max_attempts=1) as client, pytest.raises(JsonrailError) as caught:
            client.structured("Count.", int)
    shown = "".join(traceback.format_exception(caught.value))
    assert "We do not know" in shown
    assert not any(echo[start : start + 8] in shown for start in range(len(echo) - 20, len(echo) - 7) if start >= 0)


def test_a_key_in_the_address_is_hidden_in_a_redirect():
    def redirect(request):
        return Reply(status=308, body="", headers={"location": f"https://127.0.0.1{request.path}"})

    with ScriptedServer(redirect) as server:
        remote = Remote("m", base_url=f"{server.base_url}?code={quote(KEY, safe='')}", dialect="vllm")
        with SyncClient(remote) as client, pytest.raises(JsonrailError, match=r"completions\?code=\*\*\*\n"):
            client.structured("Count.", int)
