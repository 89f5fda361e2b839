"""`Dialect`, and how to find the one that a name, an address or a reply points to."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from jsonrail._types._errors import ConfigError, ConstraintRefused
from jsonrail.backends._base import Constraint, Profile
from jsonrail.backends._protocols import _constraints
from jsonrail.backends._protocols._constraints import ConstraintWriters
from jsonrail.backends._protocols._fields import Fields
from jsonrail.backends._protocols._providers import GOOGLE_KEY_HEADER, PROVIDERS
from jsonrail.backends._protocols._quirks import Api, Provider, Quirks, ServerSigns
from jsonrail_schema._for_sdk import TARGETS, Target, rules_of

# Only OpenAI's two protocols differ from server to server.
_WRITERS_BY_PROTOCOL: Mapping[Api, ConstraintWriters] = {
    "anthropic": _constraints.ANTHROPIC,
    "ollama": _constraints.OLLAMA,
    "gemini": _constraints.GEMINI,
    "bedrock": _constraints.BEDROCK,
}


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Dialect(Provider):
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
        api: The wire protocol: "chat", "responses", "anthropic", "ollama", "gemini" or "bedrock".
        target: The rules by which schemas are rewritten: the name of any target that `simplify` knows.
        quirks: Internal, and subject to change. Choose these through `like`.

    Raises:
        ConfigError: An argument has the wrong type, or names a dialect, protocol or target that does not exist.
    """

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
            key_header=(key_header or (GOOGLE_KEY_HEADER if api == "gemini" else inherited.key_header)).lower(),
            headers={**inherited.headers, **(headers or {})},
            extra_body={**inherited.extra_body, **(extra_body or {})},
            api=api or inherited.api,
            target=target or inherited.target,
            quirks=quirks or inherited.quirks,
        )

    def __repr__(self) -> str:
        # The address and the headers can hold secrets.
        return f"Dialect({self.name!r})"


def _inheritance(like: str | Dialect | None) -> Provider:
    if like is None:
        return Provider("generic")
    parent = find_dialect(like)
    return replace(parent, quirks=replace(parent.quirks, signs=ServerSigns(), usual_path="/v1"))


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
    signs = dialect.quirks.signs
    if signs.regions:
        return re.fullmatch(signs.regions, host) is not None
    return any(host == own or host.endswith(f".{own}") for own in signs.hosts)


def for_model(dialect: Dialect, model: str, api: Api | None) -> Dialect:
    """The dialect for one model, in the protocol that the caller has chosen, if any."""
    for family in dialect.quirks.families:
        if re.search(family.models, model):
            dialect = replace(dialect, quirks=replace(dialect.quirks, **family.quirks), **family.fields)
            break
    if api is None or api == dialect.api:
        return dialect
    return replace(dialect, api=api, key_header=GOOGLE_KEY_HEADER if api == "gemini" else dialect.key_header)


def _constraint_writers(dialect: Dialect) -> ConstraintWriters:
    if dialect.api == "responses":
        return dialect.quirks.responses_constraints
    return _WRITERS_BY_PROTOCOL.get(dialect.api, dialect.quirks.chat_constraints)


def profile_of(dialect: Dialect) -> Profile:
    quirks, target = dialect.quirks, dialect.target
    if dialect.api == "chat" and quirks.chat_needs_object_root:
        target = replace(rules_of(target), object_root=True)
    return Profile(
        target,
        frozenset(_constraint_writers(dialect)),
        keeps_compiling=not quirks.hosted,
        cuts_prompts=quirks.cuts_prompts,
        shows_schema=quirks.shows_schema,
        loose_enum_case=quirks.loose_enum_case,
        may_void_calls=quirks.may_void_calls,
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


#: The built-in dialects, by name.
DIALECTS: Mapping[str, Dialect] = {provider.name: Dialect(**vars(provider)) for provider in PROVIDERS}
GENERIC = DIALECTS["generic"]


def find_dialect(dialect: str | Dialect) -> Dialect:
    """The record that a caller means, who may have given its name."""
    if isinstance(dialect, Dialect):
        return dialect
    if _plain_name(dialect) not in DIALECTS:
        raise ConfigError(
            f"Unknown dialect {dialect!r}.",
            hint=f"Use one of {', '.join(DIALECTS)}, or describe your server with a Dialect.",
        )
    return DIALECTS[_plain_name(dialect)]


def choose_dialect(dialect: str | Dialect) -> Dialect | None:
    """The same as `find_dialect`, except that "auto" leaves the choice open."""
    return None if _plain_name(dialect) == "auto" else find_dialect(dialect)


def _plain_name(name: object) -> str:
    # "llama.cpp" and "vLLM" are how the projects spell themselves.
    return "".join(filter(str.isalnum, str(name).lower()))


def dialect_of_address(host: str, path: str = "") -> Dialect | None:
    """The provider that has this host, or the one whose protocol it offers under this path."""
    owner = next((dialect for dialect in DIALECTS.values() if owns_host(dialect, host.lower())), None)
    if owner is None or owner.quirks.cloud:
        return None
    for dialect in DIALECTS.values():
        path_on_other_hosts = dialect.quirks.signs.path_on_other_hosts
        if path_on_other_hosts and f"{path}/".startswith(f"{path_on_other_hosts}/"):
            return dialect
    return owner


def dialect_of_reply(headers: Mapping[str, str], frame: Fields | None = None) -> Dialect | None:
    """The self-hosted server that has left its mark on the headers of a response, or on one of its frames."""
    for dialect in DIALECTS.values():
        signs = dialect.quirks.signs
        if signs.in_headers and signs.in_headers(headers):
            return dialect
        if frame and signs.in_frame and signs.in_frame(frame):
            return dialect
    return None


def dialect_of_model_list(owners: Mapping[str, str]) -> Dialect | None:
    """The server that names itself as an owner. `owners` gives the owner of each model that it lists."""
    return next((dialect for dialect in DIALECTS.values() if dialect.quirks.signs.owner in owners.values()), None)


def candidates_for_model_list(owners: Mapping[str, str]) -> list[Dialect]:
    """The servers that do not name themselves as an owner, and could have written this list."""
    candidates = []
    for dialect in DIALECTS.values():
        could_list = dialect.quirks.signs.could_list
        if could_list and all(could_list(model, owner) for model, owner in owners.items()):
            candidates.append(dialect)
    return candidates
