"""Where an account on Vertex or Bedrock is served, and how its requests are signed.

google-auth and botocore find the credentials, renew them and sign with them. Any of that may read files or ask a token
service, so it runs in a thread, which a deadline can leave behind.
"""

from __future__ import annotations

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote as quote_in_url

import anyio.to_thread

from jsonrail._types._errors import AuthenticationError, ConfigError, ConnectionFailed, ServerError
from jsonrail.backends._protocols import Dialect, quote
from jsonrail.backends._protocols._fields import without_none
from jsonrail.backends._remote._address import from_environment, split_url

_GOOGLE_SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)


class CloudAccount(ABC):
    """`credentials` are the caller's own. Without them, the cloud's library looks in its usual places."""

    #: The extra that brings the library, and what to do if the library cannot sign in.
    extra: str
    sign_in_hint: str

    def __init__(self, credentials: Any) -> None:
        self.has_own_credentials = credentials is not None
        self._credentials = credentials
        #: Concurrent requests share one search for the credentials, and one renewal.
        self._lock = threading.Lock()

    @abstractmethod
    def usual_url(self) -> str:
        """The base URL of the account's region."""

    async def base_path(self, path: str, *, signed: bool) -> str:
        """The path under which the account has its models. `signed` says whether the library is in use."""
        return path

    async def signature(self, url: str, headers: Mapping[str, str], body: bytes | None) -> dict[str, str]:
        """The headers that sign in a request."""
        return await anyio.to_thread.run_sync(self._sign, url, headers, body, abandon_on_cancel=True)

    @abstractmethod
    def _sign(self, url: str, headers: Mapping[str, str], body: bytes | None) -> dict[str, str]: ...

    @contextmanager
    def _importing(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise ConfigError(
                f"Signing in without an api_key needs the extra `{self.extra}`.",
                hint=f'In a clone of jsonrail, run: pip install ".[{self.extra}]"',
            ) from error

    def _failure(self, error: Exception, *, may_pass: bool) -> ServerError:
        message = f"Could not sign in: {quote(str(error), ()).rstrip('.')}."
        if may_pass:
            return ConnectionFailed(message, hint="Check the way to the cloud's token service.", retryable=True)
        return AuthenticationError(message, hint=self.sign_in_hint)


class VertexAccount(CloudAccount):
    extra = "google"
    sign_in_hint = "Run `gcloud auth application-default login`, or pass credentials or api_key."

    def __init__(self, project: str | None, region: str | None, credentials: Any, base_url: str | None) -> None:
        if credentials is not None and not hasattr(credentials, "refresh"):
            raise ConfigError(f"credentials is a {type(credentials).__name__}.", hint="Pass those of google-auth.")
        super().__init__(credentials)
        self._project = project or _first_variable("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
        region = region or _in_host(r"^([\w-]+)-aiplatform\.|^aiplatform\.(\w+)\.rep\.", base_url)
        self._region = _checked_region(
            region or _first_variable("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION") or "global"
        )

    def usual_url(self) -> str:
        hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
        return f"https://{hosts.get(self._region, f'{self._region}-aiplatform')}.googleapis.com/v1"

    async def base_path(self, path: str, *, signed: bool) -> str:
        if "/projects/" in path or not (self._project or signed):
            return path  # An API key needs no project.
        if self._project is None:
            await anyio.to_thread.run_sync(self._fresh_credentials, abandon_on_cancel=True)
        if self._project is None:
            raise ConfigError(
                "Nothing names the Google Cloud project.", hint="Set GOOGLE_CLOUD_PROJECT, or pass project."
            )
        return f"{path}/projects/{quote_in_url(self._project.strip(), safe=':')}/locations/{self._region}"

    def _sign(self, url: str, headers: Mapping[str, str], body: bytes | None) -> dict[str, str]:
        signature: dict[str, str] = {}
        self._fresh_credentials().apply(signature)
        return signature

    def _fresh_credentials(self) -> Any:
        with self._importing():
            import google.auth
            from google.auth.exceptions import GoogleAuthError, TransportError
            from google.auth.transport.requests import Request

        try:
            with self._lock:
                if self._credentials is None:
                    self._credentials, project = google.auth.default(scopes=_GOOGLE_SCOPES)
                    self._project = self._project or project
                if getattr(self._credentials, "requires_scopes", False):
                    self._credentials = self._credentials.with_scopes(_GOOGLE_SCOPES)
                if not self._credentials.valid:
                    self._credentials.refresh(Request())
                self._project = self._project or getattr(self._credentials, "project_id", None)
                return self._credentials
        except GoogleAuthError as error:
            # A metadata service that is not reached gives a `RefreshError`, whose cause tells.
            unreached = isinstance(error, TransportError) or isinstance(error.__cause__, TransportError)
            raise self._failure(error, may_pass=unreached or error.retryable) from error


class BedrockAccount(CloudAccount):
    """Its credentials are a session of botocore or of boto3."""

    extra = "aws"
    sign_in_hint = "Run `aws configure` or `aws sso login`, or pass credentials or api_key."

    def __init__(self, region: str | None, credentials: Any, base_url: str | None) -> None:
        if credentials is not None and not hasattr(credentials, "get_credentials"):
            raise ConfigError(
                f"credentials is a {type(credentials).__name__}.", hint="Pass a session of boto3 or of botocore."
            )
        super().__init__(credentials)
        self._region = region or _in_host(r"bedrock-runtime(?:-fips)?\.([\w-]+)\.", base_url)

    def usual_url(self) -> str:
        return f"https://bedrock-runtime.{self._known_region()}.amazonaws.com"

    def _known_region(self) -> str:
        self._region = (
            self._region
            or getattr(self._credentials, "region_name", None)
            or _first_variable("AWS_REGION", "AWS_DEFAULT_REGION")
            or self._region_of_profile()
        )
        if not self._region:
            raise ConfigError("Nothing names the AWS region.", hint="Set AWS_REGION, or pass region.")
        return _checked_region(self._region)

    def _region_of_profile(self) -> str | None:
        try:
            from botocore.exceptions import BotoCoreError
        except ImportError:
            return None
        try:
            # A session of boto3 lacks this method, and has told its region already.
            region: str | None = getattr(self._session(), "get_config_variable", lambda _: None)("region")
        except BotoCoreError as error:
            raise ConfigError(f"{error}.", hint="Check AWS_PROFILE and AWS's configuration file.") from error
        return region

    def _session(self) -> Any:
        import botocore.session

        self._credentials = self._credentials or botocore.session.Session()
        return self._credentials

    def _sign(self, url: str, headers: Mapping[str, str], body: bytes | None) -> dict[str, str]:
        with self._importing():
            from botocore import exceptions
            from botocore.auth import SigV4Auth
            from botocore.awsrequest import AWSRequest

        # Other headers are left unsigned, since a proxy may change them.
        covered = {name: value for name, value in headers.items() if name.startswith(("content-type", "x-amz"))}
        request = AWSRequest("GET" if body is None else "POST", url, covered, body)
        try:
            with self._lock:
                credentials, region = self._session().get_credentials(), self._known_region()
            frozen = credentials and credentials.get_frozen_credentials()
            SigV4Auth(frozen, "bedrock", region).add_auth(request)
        # botocore raises a `RuntimeError` for credentials that have expired even after their renewal.
        except (exceptions.BotoCoreError, exceptions.ClientError, RuntimeError) as error:
            unreached = isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)
            raise self._failure(error, may_pass=unreached) from error
        return {name.lower(): value for name, value in request.headers.items()}


def cloud_account(
    dialect: Dialect, base_url: str | None, project: str | None, region: str | None, credentials: Any
) -> CloudAccount | None:
    if dialect.quirks.cloud == "google":
        return VertexAccount(project, region, credentials, base_url)
    if dialect.quirks.cloud == "aws" and project is None:
        return BedrockAccount(region, credentials, base_url)
    if unused := without_none(project=project, region=region, credentials=credentials):
        raise ConfigError(
            f"The {dialect.name} dialect has no use for {next(iter(unused))}.",
            hint='The dialect "vertex" takes project, region and credentials, and "bedrock" takes the last two.',
        )
    return None


def _first_variable(*names: str) -> str | None:
    return next(filter(None, map(from_environment, names)), None)


def _in_host(pattern: str, base_url: str | None) -> str | None:
    found = re.search(pattern, split_url(base_url).hostname or "") if base_url else None
    return found[found.lastindex or 0] if found else None


def _checked_region(region: str) -> str:
    """A region becomes part of the host's name, which decides who gets the credentials."""
    plain = str(region).strip().lower()
    if not re.fullmatch(r"[a-z0-9-]+", plain):
        raise ConfigError(f"{region!r} is not a region.", hint='Write it like "us-east-1" or "europe-west4".')
    return plain
