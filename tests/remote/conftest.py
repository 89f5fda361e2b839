import pytest


@pytest.fixture(autouse=True)
def no_proxies(request, monkeypatch):
    """A developer's own proxy must not reach a test. Live tests may need it for the model hub."""
    if not request.node.get_closest_marker("live"):
        for name in "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
            monkeypatch.delenv(name.lower(), raising=False)
