"""The record of what is particular to one server or provider. Other code reads it, and never tests a server's name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from jsonrail._types._options import ReasoningEffort
from jsonrail.backends._protocols import _constraints
from jsonrail.backends._protocols._constraints import ConstraintWriters
from jsonrail.backends._protocols._fields import Fields
from jsonrail_schema._for_sdk import Target

#: The wire protocols: OpenAI's chat completions and Responses API, Anthropic's Messages API, Ollama's own, Gemini's
#: own, and Bedrock's Converse API.
Api = Literal["chat", "responses", "anthropic", "ollama", "gemini", "bedrock"]
#: A major and a minor version number.
Release = tuple[int, int]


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


class ModelFamily(NamedTuple):
    """What differs for one maker's models on a cloud."""

    #: A pattern that is found in their names.
    models: str
    quirks: Mapping[str, Any]
    #: Fields of the dialect itself.
    fields: Mapping[str, Any] = {}


@dataclass(frozen=True)
class ServerSigns:
    """How to recognise a server that the caller has not named."""

    #: The provider's own hosts, with their subdomains.
    hosts: tuple[str, ...] = ()
    #: A pattern for a cloud's hosts in all its regions. They serve other protocols too, so they imply no dialect.
    regions: str | None = None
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
    #: The first of these that the model belongs to overrides them too.
    families: tuple[ModelFamily, ...] = ()
    #: Whose library signs its requests, and whose regions it has.
    cloud: Literal["google", "aws"] | None = None
    #: The protocol that it speaks unless the caller gives an address, which is taken for that of a compatible one.
    own_api: Api | None = None
    #: It is a hosted API, so a schema that is slow to compile does not hold up the caller's other requests.
    hosted: bool = False
    #: The model is named in the path, as a deployment, whenever an API version is given.
    deployments: bool = False
    #: A token from an `api_key` function goes in the Authorization header, though a key does not.
    bearer_tokens: bool = False

    #: The names of the models that take tools only on the Responses API.
    responses_models: str | None = None

    # Constraints
    chat_constraints: ConstraintWriters = field(default_factory=lambda: _constraints.OPENAI)
    responses_constraints: ConstraintWriters = field(default_factory=lambda: _constraints.RESPONSES)
    #: Its rules for schemas are those of its own protocol. For chat, it is known to take only an object at the root.
    chat_needs_object_root: bool = False
    #: Its releases spell constraints other than JSON in different ways.
    renamed_constraints: bool = False
    #: Chat fields that go with every constraint.
    beside_constraint: Mapping[str, Any] = field(default_factory=dict)
    #: See `Profile`.
    cuts_prompts: bool = False
    shows_schema: bool = False
    loose_enum_case: bool = False
    may_void_calls: bool = False
    restarts_grammar_after: int | None = None

    # Other request fields
    max_tokens_field: str = "max_tokens"
    #: This is sent when the caller sets no limit.
    default_max_tokens: int | None = None
    #: On Bedrock, the model gets the limit of Anthropic's own API when the caller sets none.
    needs_max_tokens: bool = False
    seed_field: str = "seed"
    #: The chat fields that ask for token probabilities.
    logprobs_fields: Mapping[str, Any] = field(default_factory=lambda: {"logprobs": True})
    #: Writes the chat fields for the effort that a model should spend on reasoning.
    reasoning_fields: Callable[[ReasoningEffort], Fields] = lambda effort: {"reasoning_effort": effort}
    #: The lowest effort that its Responses API takes.
    least_effort: str = "none"
    #: The fields of its protocol that it lacks, and that a request can do without.
    lacks_fields: tuple[str, ...] = ()
    #: Its Responses API takes a message only with its type, and an assistant's text only as a string.
    plain_messages: bool = False
    #: The chat state that stands in for its own in the turns of a tool loop that another model wrote.
    stand_in_state: Fields | None = None
    takes_top_p_of_one: bool = True
    has_developer_role: bool = False
    takes_tools: bool = True
    #: It can hold a call to its tool's schema, and can be made to call a tool.
    enforces_tools: bool = True
    #: It is a gateway that passes `cache_control` on to Claude.
    passes_cache_control: bool = False
    #: The ids that it takes for tool calls, where it is particular about them.
    call_id_pattern: str | None = None
    #: The type of the chat part that carries a PDF, if the server takes any.
    file_part: Literal["file", "document_url", "image_url"] | None = "file"

    #: What to do about a prompt that is too long, where this server has an answer of its own.
    too_long_hint: str | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Provider:
    """The fields of a `Dialect`, which documents them. The defaults describe a server of which nothing is known."""

    name: str
    base_url: str | None = None
    url_variable: str | None = None
    key_variables: tuple[str, ...] = ()
    key_header: str = "authorization"
    headers: Mapping[str, str] = field(default_factory=dict)
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    api: Api = "chat"
    target: str | Target = "generic"
    quirks: Quirks = field(default_factory=lambda: Quirks(cuts_prompts=True))  # It may be a gateway in front of Ollama.
