"""The record of what is particular to one server or provider. Other code reads it, and never tests a server's name."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, get_args

from jsonrail._types._errors import ConfigError, ConstraintRefused
from jsonrail.backends._base import Constraint, Profile
from jsonrail.backends._protocols import _constraints, _reasoning
from jsonrail.backends._protocols._constraints import ConstraintWriters
from jsonrail.backends._protocols._fields import Fields
from jsonrail_schema._for_sdk import TARGETS, Target

#: The wire protocols: OpenAI's chat completions and Responses API, Anthropic's Messages API, and Ollama's own.
Api = Literal["chat", "responses", "anthropic", "ollama"]
#: A major and a minor version number.
Release = tuple[int, int]

# Only the chat protocol has extensions that differ from server to server.
_WRITERS_BY_PROTOCOL: Mapping[Api, ConstraintWriters] = {
    "responses": _constraints.RESPONSES,
    "anthropic": _constraints.ANTHROPIC,
    "ollama": _constraints.OLLAMA,
}


class VersionPage(NamedTuple):
    """Where a self-hosted server gives its version."""

    path: str
    field: str
    #: A field that tells this page from those that other servers have at the same path.
    marker_field: str | None = None
    #: Tells from the page that the server would accept tools, and then hide them from the model or not parse its calls.
    lacks_tools: Callable[[Fields], bool] | None = None


class ReleaseChange(NamedTuple):
    """The quirks that differ in some releases of a server."""

    applies: Callable[[Release], bool]
    quirks: Mapping[str, Any]


@dataclass(frozen=True)
class ServerSigns:
    """How to recognise a server that the caller has not named."""

    #: The provider's own hosts, with their subdomains.
    hosts: tuple[str, ...] = ()
    #: The path under which other providers' hosts offer this provider's protocol.
    path_on_other_hosts: str | None = None
    #: The name that it gives as the owner of its models, in `GET /v1/models`.
    owner: str | None = None
    #: Whether a model's name and owner in that list could be this server's. Its version page then decides.
    could_list: Callable[[str, str], bool] | None = None
    #: Whether the headers of a response are this server's.
    in_headers: Callable[[Mapping[str, str]], bool] | None = None
    #: Whether a frame of a chat stream is this server's.
    in_frame: Callable[[Fields], bool] | None = None


@dataclass(frozen=True)
class Quirks:
    """The internal part of a `Dialect`. The defaults describe a server that speaks chat completions and no more."""

    # The server
    #: These recognise the dialect's own service, so a dialect that is `like` it does not inherit them.
    signs: ServerSigns = ServerSigns()
    #: The path that is added to a base URL which has none.
    usual_path: str = "/v1"
    #: Only self-hosted servers have one.
    version_page: VersionPage | None = None
    #: Where it tells whether a model reads images. It ignores an image for one that does not.
    capabilities_path: str | None = None
    #: The first of these that applies to the server's version overrides the fields below.
    releases: tuple[ReleaseChange, ...] = ()
    #: It is a hosted API, so a schema that is slow to compile does not hold up the caller's other requests.
    hosted: bool = False
    #: The model is named in the path, as a deployment, whenever an API version is given.
    deployments: bool = False
    #: A token from an `api_key` function goes in the Authorization header, though a key does not.
    bearer_tokens: bool = False

    # Constraints
    chat_constraints: ConstraintWriters = field(default_factory=lambda: _constraints.OPENAI)
    #: Its releases spell constraints other than JSON in different ways.
    renamed_constraints: bool = False
    #: Chat fields that go with every constraint.
    beside_constraint: Mapping[str, Any] = field(default_factory=dict)
    #: See `Profile`.
    cuts_prompts: bool = False
    shows_schema: bool = False
    loose_enum_case: bool = False
    restarts_grammar_after: int | None = None

    # Other request fields
    max_tokens_field: str = "max_tokens"
    #: This is sent when the caller sets no limit.
    default_max_tokens: int | None = None
    seed_field: str = "seed"
    #: The chat fields that ask for token probabilities.
    logprobs_fields: Mapping[str, Any] = field(default_factory=lambda: {"logprobs": True})
    reasoning_fields: _reasoning.ReasoningWriter = _reasoning.openai
    takes_stream_options: bool = True
    takes_top_p_of_one: bool = True
    has_developer_role: bool = False
    takes_tools: bool = True
    #: It can hold a call to its tool's schema, and can be made to call a tool.
    enforces_tools: bool = True
    #: The ids that it takes for tool calls, where it is particular about them.
    call_id_pattern: str | None = None
    #: The type of the chat part that carries a PDF, if the server takes any.
    file_part: Literal["file", "document_url"] | None = "file"

    #: What to do about a prompt that is too long, where this server has an answer of its own.
    too_long_hint: str | None = None


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Dialect:
    """A kind of server, or a provider: where it is, how to sign in, and which schemas it takes.

    Example:
        ```python
        harbour = Dialect("harbour", like="vllm", base_url="http://127.0.0.1:9000/v1")
        client = Client(Remote("my-model", dialect=harbour))
        ```

    Args:
        name: Names the dialect in messages.
        like: The dialect, or its name, that this one behaves like. Everything that is not given here comes from it,
            except its address and its environment variables, so its key is never sent to your server.
        base_url: The server's usual address.
        url_variable: An environment variable that overrides `base_url`.
        key_variables: The environment variable, or several, that may hold the API key. Such a key is sent only to
            the dialect's own address.
        key_header: The header that carries the key. In "authorization" it goes as a bearer token.
        headers: Headers for every request, on top of those of `like`.
        extra_body: Fields for every request, on top of those of `like`.
        api: The wire protocol: "chat", "responses", "anthropic" or "ollama".
        target: The rules by which schemas are rewritten: the name of any target that `simplify` knows.
        quirks: Internal, and subject to change. Choose these through `like`.

    Raises:
        ConfigError: An argument has the wrong type, or names a dialect, protocol or target that does not exist.
    """

    name: str
    base_url: str | None
    url_variable: str | None
    key_variables: tuple[str, ...]
    key_header: str
    headers: Mapping[str, str]
    extra_body: Mapping[str, Any]
    api: Api
    target: str | Target
    quirks: Quirks

    def __init__(
        self,
        name: str,
        *,
        like: str | Dialect | None = None,
        base_url: str | None = None,
        url_variable: str | None = None,
        key_variables: str | Sequence[str] = (),
        key_header: str | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        api: Api | None = None,
        target: str | Target | None = None,
        quirks: Quirks | None = None,
    ) -> None:
        if isinstance(key_variables, str):
            key_variables = [key_variables]
        _check_names(name, url_variable, key_variables, key_header)
        _check_choices(api, target)
        check_mappings(headers=headers, extra_body=extra_body)
        inherited = _inheritance(like)
        # The record is frozen, so its fields cannot be assigned one by one.
        vars(self).update(
            name=name.strip(),
            base_url=str(base_url) if base_url else None,
            url_variable=url_variable,
            key_variables=tuple(key_variables),
            key_header=(key_header or inherited.key_header).lower(),
            headers={**inherited.headers, **(headers or {})},
            extra_body={**inherited.extra_body, **(extra_body or {})},
            api=api or inherited.api,
            target=target or inherited.target,
            quirks=quirks or inherited.quirks,
        )

    def __repr__(self) -> str:
        # The address and the headers can hold secrets.
        return f"Dialect({self.name!r})"


class _Inheritance(NamedTuple):
    """What a dialect takes from the one that it is like."""

    key_header: str = "authorization"
    headers: Mapping[str, str] = {}
    extra_body: Mapping[str, Any] = {}
    api: Api = "chat"
    target: str | Target = "generic"
    quirks: Quirks = Quirks(cuts_prompts=True)  # An unknown server may be Ollama, or a gateway in front of it.


def _inheritance(like: str | Dialect | None) -> _Inheritance:
    if like is None:
        return _Inheritance()
    from jsonrail.backends._protocols._providers import find_dialect  # That module is made of this one's records.

    parent = find_dialect(like)
    quirks = replace(parent.quirks, signs=ServerSigns(), usual_path="/v1")
    return _Inheritance(parent.key_header, parent.headers, parent.extra_body, parent.api, parent.target, quirks)


def _check_names(name: object, url_variable: object, key_variables: object, key_header: object) -> None:
    if not (isinstance(name, str) and name.strip()) or "://" in name:
        raise ConfigError("A dialect needs a name.", hint='Write Dialect("harbour", like="vllm", base_url=...).')
    if not isinstance(key_variables, Sequence) or not all(map(_is_variable, key_variables)):
        # The value is not repeated, since the likely mistake is to give the key itself.
        raise ConfigError(
            "key_variables does not name environment variables.",
            hint='Write key_variables="HARBOUR_API_KEY". The key itself goes in Remote(api_key=...).',
        )
    if url_variable is not None and not _is_variable(url_variable):
        raise ConfigError(
            "url_variable does not name an environment variable.",
            hint='Write url_variable="HARBOUR_URL". The address itself goes in base_url.',
        )
    if key_header is not None and not (isinstance(key_header, str) and re.fullmatch(r"[A-Za-z0-9_-]+", key_header)):
        raise ConfigError("key_header is not the name of a header.", hint='Write key_header="X-Api-Key".')


def _is_variable(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier()


def _check_choices(api: object, target: object) -> None:
    if api is not None and api not in get_args(Api):
        raise ConfigError(f"Unknown api {api!r}.", hint=f"Use one of {', '.join(get_args(Api))}.")
    if not isinstance(target, Target | None) and target not in list(TARGETS):
        raise ConfigError(f"Unknown target {target!r}.", hint=f"Use one of {', '.join(TARGETS)}.")


def check_mappings(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Mapping | None):
            raise ConfigError(f"{name} is a {type(value).__name__}.", hint="Pass a dict.")


def is_self_hosted(dialect: Dialect) -> bool:
    """Whether this is a known piece of server software, which compiles every schema that it is sent."""
    return dialect.quirks.version_page is not None


def owns_host(dialect: Dialect, host: str) -> bool:
    return any(host == own or host.endswith(f".{own}") for own in dialect.quirks.signs.hosts)


def _constraint_writers(dialect: Dialect) -> ConstraintWriters:
    return _WRITERS_BY_PROTOCOL.get(dialect.api, dialect.quirks.chat_constraints)


def profile_of(dialect: Dialect) -> Profile:
    quirks = dialect.quirks
    return Profile(
        dialect.target,
        frozenset(_constraint_writers(dialect)),
        keeps_compiling=not quirks.hosted,
        cuts_prompts=quirks.cuts_prompts,
        shows_schema=quirks.shows_schema,
        loose_enum_case=quirks.loose_enum_case,
        takes_tools=quirks.takes_tools,
        restarts_grammar_after=quirks.restarts_grammar_after,
    )


def constraint_fields(dialect: Dialect, constraint: Constraint | None) -> Fields:
    """The request fields for a constraint. One that would harm the server or cannot be converted is a `SchemaError`."""
    if constraint is None:
        return {}
    write = _constraint_writers(dialect).get(type(constraint))
    if write is None:
        raise ConstraintRefused(f"The {dialect.name} dialect has no way to send a {type(constraint).__name__}.")
    return write(constraint)


def at_version(dialect: Dialect, version: str | None) -> Dialect:
    """The dialect of one release of a server. An unknown version, or a build from source, changes nothing."""
    numbers = re.match(r"v?(\d+)\.(\d+)\.\d", version or "")
    if numbers is None:
        return dialect
    release = (int(numbers[1]), int(numbers[2]))
    for change in dialect.quirks.releases:
        if change.applies(release):
            return replace(dialect, quirks=replace(dialect.quirks, **change.quirks))
    return dialect
