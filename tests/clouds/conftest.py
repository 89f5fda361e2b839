import pytest

from tests.remote.conftest import no_proxies  # noqa: F401


@pytest.fixture(autouse=True)
def always_sealed(sealed):
    """No test in this folder can search for credentials, or reach anything but its own servers."""
