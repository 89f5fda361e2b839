import pytest
from hypothesis import HealthCheck, settings

from jsonrail.backends._remote import DIALECTS
from tests.support.clouds import close_the_sources_of_credentials, sealed  # noqa: F401

pytest_plugins = ["tests.support.servers"]

close_the_sources_of_credentials()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_provider_settings(monkeypatch):
    """A developer's own keys and addresses must not reach a test."""
    for dialect in DIALECTS.values():
        for name in filter(None, (dialect.url_variable, *dialect.key_variables, "JSONRAIL_API_KEY")):
            monkeypatch.delenv(name, raising=False)


@pytest.fixture
def anyio_backend():
    return "asyncio"
