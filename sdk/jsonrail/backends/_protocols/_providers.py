"""The built-in dialects, as records."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from jsonrail._types._options import ReasoningEffort
from jsonrail.backends._protocols import _constraints
from jsonrail.backends._protocols._fields import Fields
from jsonrail.backends._protocols._quirks import ModelFamily, Provider, Quirks, ReleaseChange, ServerSigns, VersionPage
from jsonrail_schema._for_sdk import TARGETS

# Builds from source call themselves 0.0 or 0.1, and are taken to be recent.
_FROM_SOURCE = (0, 1)
GOOGLE_KEY_HEADER = "x-goog-api-key"

#: Gemini 3 refuses a turn whose first call has no signature, and takes this one for the calls of other models.
NO_SIGNATURE = "skip_thought_signature_validator"
#: What DeepSeek and Gemini take in place of reasoning that they did not write, in the form of `ChatState.data`.
BLANK_REASONING: Fields = {"reasoning_content": " "}
SKIPPED_SIGNATURE: Fields = {"of_calls": {"0": {"google": {"thought_signature": NO_SIGNATURE}}}}


def _is_vllm_frame(frame: Fields) -> bool:
    """The fingerprint comes only in the last chunk, which a reply that is stopped early never reaches."""
    return "prompt_token_ids" in frame or str(frame.get("system_fingerprint")).startswith("vllm-")


def _has_no_tool_parser(settings: Fields) -> bool:
    """SGLang then sends a model's calls as text."""
    return "tool_call_parser" in settings and settings["tool_call_parser"] is None


def _template_ignores_tools(settings: Fields) -> bool:
    """llama-server then leaves the tools out of the prompt, without a sign."""
    capabilities = settings.get("chat_template_caps")
    return isinstance(capabilities, dict) and capabilities.get("supports_tools") is False


def _chat_template_reasoning(effort: ReasoningEffort) -> Fields:
    """A self-hosted server leaves it to the model's template. Most templates have a switch, and some have levels."""
    if effort == "none":
        return {"chat_template_kwargs": {"enable_thinking": False}}
    return {"chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": effort}}


def _deepseek_reasoning(effort: ReasoningEffort) -> Fields:
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    return {"thinking": {"type": "enabled"}, "reasoning_effort": effort}


def _openrouter_reasoning(effort: ReasoningEffort) -> Fields:
    return {"reasoning": {"effort": effort}}


def _together_reasoning(effort: ReasoningEffort) -> Fields:
    if effort == "none":
        return {"reasoning": {"enabled": False}}
    return {"reasoning": {"enabled": True}, "reasoning_effort": effort}


def claude_reasoning(effort: ReasoningEffort) -> Fields:
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    return {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}


def _nova_reasoning(effort: ReasoningEffort) -> Fields:
    config = {"type": "disabled"} if effort == "none" else {"type": "enabled", "maxReasoningEffort": effort}
    return {"reasoning": {"reasoningConfig": config}}


_SERVERS = (
    Provider(
        "vllm",
        base_url="http://127.0.0.1:8000/v1",
        target="vllm",
        quirks=Quirks(
            signs=ServerSigns(owner="vllm", in_frame=_is_vllm_frame),
            version_page=VersionPage("/version", "version"),
            releases=(
                ReleaseChange(
                    lambda release: _FROM_SOURCE < release < (0, 11), {"chat_constraints": _constraints.VLLM_GUIDED}
                ),
            ),
            chat_constraints=_constraints.VLLM,
            renamed_constraints=True,
            reasoning_fields=_chat_template_reasoning,
            file_part=None,
        ),
    ),
    Provider(
        "sglang",
        base_url="http://127.0.0.1:30000/v1",
        target="sglang",
        quirks=Quirks(
            signs=ServerSigns(
                owner="sglang",
                in_frame=lambda frame: any("matched_stop" in choice for choice in frame.get("choices") or ()),
            ),
            version_page=VersionPage("/server_info", "version", lacks_tools=_has_no_tool_parser),
            chat_constraints=_constraints.SGLANG,
            # A grammar lets the model spell "<filename>" with the special token of that name, which would be dropped.
            beside_constraint={"skip_special_tokens": False},
            reasoning_fields=_chat_template_reasoning,
            file_part=None,
        ),
    ),
    Provider(
        "tgi",
        base_url="http://127.0.0.1:8080/v1",
        target="tgi",
        quirks=Quirks(
            signs=ServerSigns(
                could_list=lambda model, owner: model == owner, in_headers=lambda headers: "x-compute-type" in headers
            ),
            version_page=VersionPage("/info", "version", marker_field="router"),
            releases=(
                ReleaseChange(lambda release: _FROM_SOURCE < release < (2, 1), {"chat_constraints": {}}),
                ReleaseChange(lambda release: release >= (3, 0), {"default_max_tokens": None}),
            ),
            chat_constraints=_constraints.TGI,
            restarts_grammar_after=1024,  # From 3.0 it queues a longer request again, with a fresh grammar.
            default_max_tokens=4096,  # Before 3.0 its own default cuts replies at 100 tokens.
            takes_top_p_of_one=False,
            takes_tools=False,  # It streams every call under the same index, so tools go in the prompt.
            file_part=None,
        ),
    ),
    Provider(
        "llamacpp",
        base_url="http://127.0.0.1:8080/v1",
        target="llamacpp",
        quirks=Quirks(
            signs=ServerSigns(owner="llamacpp", in_headers=lambda headers: headers.get("server") == "llama.cpp"),
            version_page=VersionPage("/props", "build_info", lacks_tools=_template_ignores_tools),
            chat_constraints=_constraints.LLAMACPP,
            # It lists 20 alternatives to each token by default, and gives no probabilities at all with 0.
            logprobs_fields={"logprobs": True, "top_logprobs": 1},
            reasoning_fields=_chat_template_reasoning,
            file_part=None,
            too_long_hint="Shorten the prompt, or start llama-server with a larger --ctx-size.",
        ),
    ),
    Provider(
        "ollama",
        base_url="http://127.0.0.1:11434/v1",
        url_variable="OLLAMA_HOST",
        key_variables=("OLLAMA_API_KEY",),
        api="ollama",  # Its OpenAI-style endpoint loses errors, and cannot be told not to cut the prompt.
        target="ollama",
        quirks=Quirks(
            signs=ServerSigns(
                hosts=("ollama.com",),
                could_list=lambda model, owner: ":" in model or owner == "library",
                in_frame=lambda frame: frame.get("system_fingerprint") == "fp_ollama",
            ),
            version_page=VersionPage("/api/version", "version"),
            cuts_prompts=True,
            capabilities_path="/api/show",
            enforces_tools=False,
            file_part=None,
            too_long_hint=(
                'Ollama\'s default context is small. Pass extra_body={"options": {"num_ctx": 16384}}, or more.'
            ),
        ),
    ),
    Provider(
        "lmstudio",
        base_url="http://127.0.0.1:1234/v1",
        key_variables=("LM_API_TOKEN",),
        # It refuses JSON mode.
        quirks=Quirks(chat_constraints=_constraints.SCHEMA_ONLY, cuts_prompts=True, file_part=None),
    ),
    # The gateway hides which server is behind it, so nothing beyond the generic rules can be assumed.
    Provider(
        "litellm", base_url="http://127.0.0.1:4000/v1", quirks=Quirks(cuts_prompts=True, passes_cache_control=True)
    ),
)

_OPENAI_QUIRKS = Quirks(
    hosted=True,
    shows_schema=True,
    max_tokens_field="max_completion_tokens",  # Reasoning models refuse the older name.
    has_developer_role=True,
    responses_models=r"gpt-(5\.[5-9]|[6-9])",
    call_id_pattern=r".{1,40}",
)

_HOSTED = (
    Provider(
        "openai",
        base_url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
        target="openai",
        quirks=replace(_OPENAI_QUIRKS, signs=ServerSigns(hosts=("api.openai.com",))),
    ),
    Provider(
        "azure",
        url_variable="AZURE_OPENAI_ENDPOINT",
        key_variables=("AZURE_OPENAI_API_KEY",),
        key_header="api-key",
        target="azure",
        quirks=replace(
            _OPENAI_QUIRKS,
            signs=ServerSigns(
                hosts=("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com", "openai.azure.us")
            ),
            deployments=True,
            bearer_tokens=True,
        ),
    ),
    Provider(
        "anthropic",
        base_url="https://api.anthropic.com/v1",
        url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY",),
        key_header="x-api-key",
        headers={"anthropic-version": "2023-06-01"},
        api="anthropic",
        target="anthropic",
        quirks=Quirks(
            signs=ServerSigns(hosts=("api.anthropic.com",), path_on_other_hosts="/anthropic"),
            hosted=True,
            shows_schema=True,
            loose_enum_case=True,
            may_void_calls=True,
            call_id_pattern=r"[A-Za-z0-9_-]+",
        ),
    ),
    Provider(
        "gemini",
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        target="gemini",
        quirks=Quirks(
            signs=ServerSigns(hosts=("generativelanguage.googleapis.com",)),
            own_api="gemini",
            may_void_calls=True,
            usual_path="/v1beta/openai",
            chat_needs_object_root=True,
            file_part="image_url",
            stand_in_state=SKIPPED_SIGNATURE,
            hosted=True,
            shows_schema=True,
        ),
    ),
    Provider(
        "groq",
        base_url="https://api.groq.com/openai/v1",
        key_variables=("GROQ_API_KEY",),
        quirks=Quirks(
            signs=ServerSigns(hosts=("api.groq.com",)),
            usual_path="/openai/v1",
            hosted=True,
            logprobs_fields={},  # None of its models has them.
            file_part=None,
        ),
    ),
    Provider(
        "mistral",
        base_url="https://api.mistral.ai/v1",
        key_variables=("MISTRAL_API_KEY",),
        quirks=Quirks(
            signs=ServerSigns(hosts=("api.mistral.ai", "api.eu.mistral.ai", "api.us.mistral.ai")),
            hosted=True,
            seed_field="random_seed",
            lacks_fields=("stream_options",),  # It refuses fields that it does not know, and reports usage unasked.
            call_id_pattern=r"[A-Za-z0-9]{9}",
            file_part="document_url",
        ),
    ),
    Provider(
        "deepseek",
        base_url="https://api.deepseek.com/v1",
        key_variables=("DEEPSEEK_API_KEY",),
        quirks=Quirks(
            signs=ServerSigns(hosts=("api.deepseek.com",)),
            hosted=True,
            chat_constraints=_constraints.JSON_MODE_ONLY,
            reasoning_fields=_deepseek_reasoning,
            stand_in_state=BLANK_REASONING,
            file_part=None,
        ),
    ),
    Provider(
        "openrouter",
        base_url="https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        quirks=Quirks(
            signs=ServerSigns(hosts=("openrouter.ai",)),
            usual_path="/api/v1",
            hosted=True,
            cuts_prompts=True,  # For a model with a small context, it leaves out the middle.
            # Otherwise it may choose an upstream that takes no schemas, and drop the schema without a word.
            beside_constraint={"provider": {"require_parameters": True}},
            reasoning_fields=_openrouter_reasoning,
            passes_cache_control=True,
        ),
    ),
    Provider(
        "xai",
        base_url="https://api.x.ai/v1",
        key_variables=("XAI_API_KEY",),
        target=replace(TARGETS["generic"], name="xai", refs="none"),  # It refuses a cycle of references.
        quirks=Quirks(signs=ServerSigns(hosts=("api.x.ai",)), hosted=True),
    ),
    Provider(
        "together",
        base_url="https://api.together.ai/v1",
        key_variables=("TOGETHER_API_KEY",),
        quirks=Quirks(
            signs=ServerSigns(hosts=("api.together.ai", "api.together.xyz")),
            hosted=True,
            logprobs_fields={"logprobs": 1},  # Here the field is the number of alternatives.
            reasoning_fields=_together_reasoning,
            file_part=None,
        ),
    ),
    Provider(
        "fireworks",
        base_url="https://api.fireworks.ai/inference/v1",
        key_variables=("FIREWORKS_API_KEY",),
        quirks=Quirks(
            signs=ServerSigns(hosts=("api.fireworks.ai",)), usual_path="/inference/v1", hosted=True, file_part=None
        ),
    ),
    Provider(
        "cerebras",
        base_url="https://api.cerebras.ai/v1",
        key_variables=("CEREBRAS_API_KEY",),
        target=replace(
            TARGETS["generic"],
            name="cerebras",
            refs="none",
            limits=replace(TARGETS["generic"].limits, properties=500, enum_values=500, characters=5_000),
        ),
        quirks=Quirks(signs=ServerSigns(hosts=("api.cerebras.ai",)), hosted=True, file_part=None),
    ),
    Provider(
        "perplexity",
        base_url="https://api.perplexity.ai/v1",
        key_variables=("PERPLEXITY_API_KEY",),
        api="responses",  # It has ended chat completions.
        quirks=Quirks(
            signs=ServerSigns(hosts=("api.perplexity.ai",)),
            hosted=True,
            responses_constraints=_constraints.SCHEMA_ONLY,
            least_effort="minimal",
            lacks_fields=("include", "tool_choice"),
            plain_messages=True,
            file_part=None,
        ),
    ),
)

_CLAUDE_QUIRKS = {"shows_schema": True, "loose_enum_case": True, "call_id_pattern": r"[A-Za-z0-9_-]{1,64}"}

_CLOUDS = (
    Provider(
        "vertex",
        url_variable="GOOGLE_VERTEX_BASE_URL",
        key_header=GOOGLE_KEY_HEADER,
        api="gemini",
        target="gemini",
        quirks=Quirks(
            signs=ServerSigns(regions=r"([a-z0-9-]+-)?aiplatform(\.[a-z]+\.rep)?\.googleapis\.com"),
            cloud="google",
            families=(
                ModelFamily(
                    "claude", _CLAUDE_QUIRKS, {"api": "anthropic", "target": "anthropic", "key_header": "authorization"}
                ),
            ),
            hosted=True,
            bearer_tokens=True,
            shows_schema=True,
            may_void_calls=True,
        ),
    ),
    Provider(
        "bedrock",
        url_variable="AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
        api="bedrock",
        target="bedrock",
        quirks=Quirks(
            # The second form is that of an endpoint inside a VPC.
            signs=ServerSigns(
                regions=r"bedrock-runtime(-fips)?\.[a-z]+(-[a-z]+)+-\d+\.(amazonaws\.com|api\.aws)"
                r"|vpce-[\w-]+\.bedrock-runtime(-fips)?\.[\w-]+\.vpce\.amazonaws\.com"
            ),
            cloud="aws",
            families=(
                ModelFamily("claude", {**_CLAUDE_QUIRKS, "needs_max_tokens": True}),
                ModelFamily(r"amazon\.nova", {"reasoning_fields": _nova_reasoning}),
                ModelFamily(r"openai\.", {"reasoning_fields": lambda effort: {"reasoning_effort": effort}}),
            ),
            hosted=True,
            may_void_calls=True,
            # The name of an application's inference profile hides its model, which is most often Claude.
            reasoning_fields=claude_reasoning,
            call_id_pattern=r"[A-Za-z0-9_.:-]{1,64}",
        ),
    ),
)

PROVIDERS = (Provider("generic"), *_SERVERS, *_HOSTED, *_CLOUDS)

#: What `dialect=` takes as a name: "auto", or that of a provider above.
DialectName = Literal[
    "auto", "generic", "vllm", "sglang", "tgi", "llamacpp", "ollama", "lmstudio", "litellm", "openai", "azure",
    "anthropic", "gemini", "groq", "mistral", "deepseek", "openrouter", "xai", "together", "fireworks", "cerebras",
    "perplexity", "vertex", "bedrock",
]  # fmt: skip
