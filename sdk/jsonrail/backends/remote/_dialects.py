"""What differs from server to server, as data. Request code reads these records and never tests a server's name."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from jsonrail._types._errors import ConstraintRefused
from jsonrail.backends._base import Constraint, Profile
from jsonrail.backends.remote import _constraints
from jsonrail.backends.remote._constraints import Fields, Spellings


@dataclass(frozen=True)
class Dialect:
    name: str
    constraints: Spellings
    protocol: Literal["chat", "anthropic", "ollama"] = "chat"
    base_url: str | None = None
    url_variable: str | None = None
    #: The provider's own hosts, with their subdomains. Only they get a key from `key_variables`.
    hosts: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    key_header: str = "authorization"
    headers: Mapping[str, str] = field(default_factory=dict)
    #: The path and the field that give a self-hosted server's version. Such a server compiles our constraints.
    version_at: tuple[str, str] | None = None
    #: Its releases spell constraints other than JSON in different ways.
    renamed_fields: bool = False
    #: The model is named in the path, as a deployment, whenever an API version is given.
    deployments: bool = False
    token_field: str = "max_tokens"
    #: Sent when the caller sets no limit.
    default_max_tokens: int | None = None
    has_developer_role: bool = False
    takes_top_p_of_one: bool = True
    too_long_hint: str | None = None

    @property
    def self_hosted(self) -> bool:
        return self.version_at is not None

    @property
    def hosted(self) -> bool:
        return bool(self.hosts) and not self.self_hosted

    @property
    def profile(self) -> Profile:
        return Profile(
            self.name, frozenset(self.constraints), keeps_compiling=not self.hosted, shows_schema=self.hosted
        )

    def owns(self, host: str) -> bool:
        return any(host == own or host.endswith(f".{own}") for own in self.hosts)

    def constraint_fields(self, constraint: Constraint | None) -> Fields:
        """Raises `SchemaError` for what would harm the server or cannot be converted for it."""
        if constraint is None:
            return {}
        if type(constraint) not in self.constraints:
            raise ConstraintRefused(f"The {self.name} dialect has no way to send a {type(constraint).__name__}.")
        return self.constraints[type(constraint)](constraint)

    def at_version(self, version: str | None) -> Dialect:
        """The dialect of one release. An unknown version, or a build from source, is taken to be recent."""
        numbers = re.match(r"v?(\d+)\.(\d+)\.\d", version or "")
        release = (int(numbers[1]), int(numbers[2])) if numbers else (0, 0)
        match self.name:
            case "vllm" if (0, 1) < release < (0, 11):
                return replace(self, constraints=_constraints.VLLM_GUIDED)
            case "tgi" if (0, 1) < release < (2, 1):
                return replace(self, constraints={})
            case "tgi" if release >= (3, 0):
                return replace(self, default_max_tokens=None)
        return self


_ALL = (
    Dialect("generic", _constraints.OPENAI),
    Dialect(
        "openai",
        _constraints.OPENAI,
        base_url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        hosts=("api.openai.com",),
        key_variables=("OPENAI_API_KEY",),
        token_field="max_completion_tokens",  # Reasoning models refuse the older name.
        has_developer_role=True,
    ),
    Dialect(
        "azure",
        _constraints.OPENAI,
        url_variable="AZURE_OPENAI_ENDPOINT",
        hosts=("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com", "openai.azure.us"),
        key_variables=("AZURE_OPENAI_API_KEY",),
        key_header="api-key",
        deployments=True,
        token_field="max_completion_tokens",
        has_developer_role=True,
    ),
    Dialect(
        "anthropic",
        _constraints.ANTHROPIC,
        protocol="anthropic",
        base_url="https://api.anthropic.com/v1",
        url_variable="ANTHROPIC_BASE_URL",
        hosts=("api.anthropic.com",),
        key_variables=("ANTHROPIC_API_KEY",),
        key_header="x-api-key",
        headers={"anthropic-version": "2023-06-01"},
        default_max_tokens=16_384,  # The field is required, and thinking counts against it.
    ),
    Dialect(
        "gemini",
        _constraints.OPENAI,
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        hosts=("generativelanguage.googleapis.com",),
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
    Dialect(
        "vllm",
        _constraints.VLLM,
        base_url="http://127.0.0.1:8000/v1",
        version_at=("/version", "version"),
        renamed_fields=True,
    ),
    Dialect(
        "sglang", _constraints.SGLANG, base_url="http://127.0.0.1:30000/v1", version_at=("/server_info", "version")
    ),
    Dialect(
        "tgi",
        _constraints.TGI,
        base_url="http://127.0.0.1:8080/v1",
        version_at=("/info", "version"),
        default_max_tokens=4096,  # Before 3.0 its own default cuts replies at 100 tokens.
        takes_top_p_of_one=False,
    ),
    Dialect(
        "llamacpp",
        _constraints.LLAMACPP,
        base_url="http://127.0.0.1:8080/v1",
        version_at=("/props", "build_info"),
        too_long_hint="Shorten the prompt, or start llama-server with a larger --ctx-size.",
    ),
    Dialect(
        "ollama",
        _constraints.OLLAMA,
        protocol="ollama",  # Its OpenAI-style endpoint loses errors, and cannot be told not to cut the prompt.
        base_url="http://127.0.0.1:11434/v1",
        url_variable="OLLAMA_HOST",
        hosts=("ollama.com",),
        key_variables=("OLLAMA_API_KEY",),
        version_at=("/api/version", "version"),
        too_long_hint='Ollama\'s default context is small. Pass extra_body={"options": {"num_ctx": 16384}}, or more.',
    ),
)
DIALECTS: Mapping[str, Dialect] = {dialect.name: dialect for dialect in _ALL}


def dialect_of_host(host: str) -> Dialect | None:
    return next((dialect for dialect in _ALL if dialect.owns(host.lower())), None)
