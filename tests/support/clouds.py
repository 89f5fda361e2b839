"""Keeps google-auth and botocore away from a developer's credentials, and from the clouds' metadata services."""

import os
import socket

import pytest

_CLOUD_VARIABLES = ("AWS_", "GOOGLE_", "GCE_", "GCLOUD_", "CLOUDSDK_", "CLOUD_ML_", "ANTHROPIC_VERTEX_")
_NOWHERE = os.path.join(os.devnull, "nothing")
_CLOSED_SOURCES = {
    # google-auth looks no further once this variable names a file, even one that does not exist.
    "GOOGLE_APPLICATION_CREDENTIALS": _NOWHERE,
    "CLOUDSDK_CONFIG": _NOWHERE,
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": _NOWHERE,
    "AWS_SHARED_CREDENTIALS_FILE": _NOWHERE,
    "BOTO_CONFIG": _NOWHERE,
}


def close_the_sources_of_credentials():
    """This holds for child processes too. Call it before either library is imported."""
    for name in [name for name in os.environ if name.startswith(_CLOUD_VARIABLES)]:
        del os.environ[name]
    os.environ.update(_CLOSED_SOURCES)


@pytest.fixture
def sealed(monkeypatch):
    """For the tests that run either library: a search for credentials fails the test, as does leaving loopback."""

    def no_search(*args, **kwargs):
        pytest.fail("The test would have searched for credentials.")

    def on_loopback(function, host_of):
        def guarded(*args, **kwargs):
            if host_of(args) not in ("127.0.0.1", b"127.0.0.1"):
                pytest.fail(f"The test would have reached {host_of(args)}.")
            return function(*args, **kwargs)

        return guarded

    monkeypatch.setattr(socket, "getaddrinfo", on_loopback(socket.getaddrinfo, lambda args: args[0]))
    monkeypatch.setattr(socket.socket, "connect", on_loopback(socket.socket.connect, lambda args: args[1][0]))
    monkeypatch.setattr("google.auth.default", no_search)
    monkeypatch.setattr("botocore.credentials.create_credential_resolver", no_search)
