import pytest

from jsonrail.backends.remote import DIALECTS

VARIABLES = {"OPENAI_API_VERSION", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"} | {
    name for dialect in DIALECTS.values() for name in (dialect.url_variable, *dialect.key_variables) if name
}


@pytest.fixture(autouse=True)
def clean_environment(request, monkeypatch):
    """A developer's own keys and addresses must not reach a test. Live tests may need a proxy for the model hub."""
    if not request.node.get_closest_marker("live"):
        for name in VARIABLES:
            monkeypatch.delenv(name, raising=False)
            monkeypatch.delenv(name.lower(), raising=False)
