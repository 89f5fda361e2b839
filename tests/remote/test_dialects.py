"""What goes to each server and what comes back. The expected fields follow each server's documentation."""

import re

import pytest

from jsonrail import (
    Choice,
    ConfigError,
    ConstraintRefused,
    Grammar,
    ModelNotFound,
    PromptTooLong,
    Regex,
    ServerError,
    Tag,
    Tagged,
    Usage,
)
from jsonrail.backends import Delta, JsonObject, JsonSchema
from jsonrail.backends._protocols import without
from jsonrail.backends._remote import DIALECTS
from jsonrail.testing import Reply, ScriptedServer
from jsonrail_schema import SchemaError
from tests.remote.wire import MESSAGES, ask, at, events, replaying

pytestmark = pytest.mark.anyio

S = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"], "additionalProperties": False}
OPENAI_SHAPE = {"type": "json_schema", "json_schema": {"name": "output", "strict": True, "schema": S}}
GBNF = 'root ::= "a" | "b"'
TAGS = Tagged(Tag("<f>", S, "</f>"), triggers=["<f"])
STRUCTURES = {
    "type": "structural_tag",
    "structures": [{"begin": "<f>", "schema": S, "end": "</f>"}],
    "triggers": ["<f"],
}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
CONVERSATION = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Look."}, PICTURE]},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "zoom", "arguments": '{"by": 2}'}}],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "Done."},
    {"role": "user", "content": "Well?"},
]


async def body_sent(dialect, constraint=None, *, version=None, **settings):
    with ScriptedServer("ok", dialect=dialect, version=version) as server:
        await ask(at(server, dialect="auto" if version else dialect), constraint, **settings)
    return server.requests[0].json


async def fields_for(dialect, constraint, version=None):
    plain, body = [await body_sent(dialect, one, version=version) for one in (None, constraint)]
    return {name: value for name, value in body.items() if name not in (*plain, "skip_special_tokens")}


async def test_sglang_is_told_to_keep_special_tokens_under_a_constraint():
    assert (await body_sent("sglang", JsonSchema(S)))["skip_special_tokens"] is False
    assert "skip_special_tokens" not in await body_sent("sglang")


@pytest.mark.parametrize(
    ("dialect", "constraint", "fields"),
    [
        *[
            (dialect, constraint, {"response_format": shape})
            for dialect in ("generic", "openai", "azure", "gemini", "vllm", "sglang", "llamacpp")
            for constraint, shape in ((JsonSchema(S), OPENAI_SHAPE), (JsonObject(), {"type": "json_object"}))
        ],
        ("anthropic", JsonSchema(S), {"output_config": {"format": {"type": "json_schema", "schema": S}}}),
        ("ollama", JsonSchema(S), {"format": S}),
        ("ollama", JsonObject(), {"format": "json"}),
        ("tgi", JsonSchema(S), {"response_format": {"type": "json", "value": S}}),
        ("tgi", Regex(r"\d+"), {"response_format": {"type": "regex", "value": "[0-9]+"}}),
        ("vllm", Regex(r"\d+"), {"structured_outputs": {"regex": "[0-9]+"}}),
        ("vllm", Choice("a", "b"), {"structured_outputs": {"choice": ["a", "b"]}}),
        ("vllm", Grammar(GBNF, "gbnf"), {"structured_outputs": {"grammar": GBNF}}),
        ("vllm", TAGS, {"response_format": STRUCTURES}),
        ("sglang", Regex(r"\d+"), {"regex": "[0-9]+"}),
        ("sglang", Grammar(GBNF, "gbnf"), {"ebnf": GBNF}),
        ("sglang", TAGS, {"response_format": STRUCTURES}),
        ("llamacpp", Grammar(GBNF, "gbnf"), {"grammar": GBNF}),
    ],
)
async def test_constraint_fields(dialect, constraint, fields):
    assert await fields_for(dialect, constraint) == fields


@pytest.mark.parametrize(
    ("constraint", "fields"),
    [
        (JsonSchema(S), {"guided_json": S}),
        (Regex("a+"), {"guided_regex": "a+"}),
        (Choice("a", "b"), {"guided_choice": ["a", "b"]}),
        (Grammar(GBNF, "gbnf"), {"guided_grammar": GBNF}),
    ],
)
async def test_older_vllm_gets_guided_fields(constraint, fields):
    assert await fields_for("vllm", constraint, "0.9.2") == fields


async def test_a_named_vllm_is_asked_its_version_only_when_that_matters():
    with ScriptedServer("a", dialect="vllm", version="0.10.1.post1") as server:
        remote = at(server, dialect="vllm")
        await ask(remote, JsonSchema(S))
        assert not server.probes
        await ask(remote, Regex("a+"))
    assert server.requests[1].json["guided_regex"] == "a+"


@pytest.mark.parametrize("dialect", ["sglang", "tgi"])
async def test_a_choice_stays_text_in_a_regex(dialect):
    fields = await fields_for(dialect, Choice("a.b", "c|d"))
    pattern = fields.get("regex") or fields["response_format"]["value"]
    assert [text for text in ("a.b", "c|d", "axb", "c") if re.fullmatch(pattern, text)] == ["a.b", "c|d"]


@pytest.mark.parametrize(("dialect", "field"), [("sglang", "ebnf"), ("llamacpp", "grammar")])
async def test_lark_becomes_gbnf(dialect, field):
    import xgrammar

    grammar = xgrammar.Grammar.from_ebnf((await fields_for(dialect, Grammar('start: "a" N\nN: /[0-9]+/')))[field])
    assert xgrammar.testing._is_grammar_accept_string(grammar, "a12")
    assert not xgrammar.testing._is_grammar_accept_string(grammar, "a")


@pytest.mark.parametrize("at_least_one", [False, True])
async def test_xgrammar_reads_both_forms_of_structural_tag(at_least_one):
    import xgrammar

    tag = (await fields_for("vllm", Tagged(Tag("<f>", S, "</f>"), at_least_one=at_least_one)))["response_format"]
    if at_least_one:
        grammar = xgrammar.Grammar.from_structural_tag(tag)
    else:
        structures = [xgrammar.StructuralTagItem(**structure) for structure in tag["structures"]]
        grammar = xgrammar.Grammar.from_structural_tag(structures, tag["triggers"])
    assert xgrammar.testing._is_grammar_accept_string(grammar, '<f>{"a": 1}</f>')
    assert xgrammar.testing._is_grammar_accept_string(grammar, "no tag") != at_least_one


@pytest.mark.parametrize(
    ("dialect", "constraint"),
    [
        *[(dialect, Regex("[ab]*a[ab]{30}")) for dialect in ("vllm", "sglang", "tgi", "llamacpp")],
        ("llamacpp", Regex(r"(a+)\1")),
        ("vllm", Regex("(")),
        ("llamacpp", Grammar("start: missing")),
        ("llamacpp", Grammar("root ::= missing", "gbnf")),
        ("vllm", Grammar("start: (")),
        ("sglang", Grammar("start: X\n%declare X")),
    ],
)
async def test_what_cannot_be_sent_is_refused_first(dialect, constraint):
    with ScriptedServer("ok", dialect=dialect) as server, pytest.raises(SchemaError):
        await ask(at(server, dialect=dialect), constraint)
    assert not server.requests + server.probes


async def test_an_extension_is_never_sent_blind():
    with pytest.raises(ConstraintRefused):
        await body_sent("generic", Regex("a"))


@pytest.mark.parametrize("dialect", [name for name in DIALECTS if name not in ("vertex", "bedrock")])
async def test_sampling_settings(dialect):
    body = await body_sent(dialect, max_tokens=7, temperature=0, top_p=0.5, seed=0)
    settings = {"temperature": 0, "top_p": 0.5, "seed": 0}
    usual = {"messages": MESSAGES, "stream_options": {"include_usage": True}, **settings}
    expected = {
        "openai": {**usual, "max_completion_tokens": 7},
        "mistral": {**without(usual, "seed", "stream_options"), "random_seed": 0, "max_tokens": 7},
        "azure": {**usual, "max_completion_tokens": 7},
        "perplexity": {
            "input": [{"type": "message", **MESSAGES[0]}],
            "store": False,
            "max_output_tokens": 7,
            **without(settings, "seed"),
        },
        "ollama": {"messages": MESSAGES, "options": {**settings, "num_predict": 7}, "truncate": False, "shift": False},
        "anthropic": {
            "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}],
            "max_tokens": 7,
            "temperature": 0,
            "top_p": 0.5,
        },
    }.get(dialect, {**usual, "max_tokens": 7})
    assert body == {"model": "scripted", "stream": True, **expected}


async def test_a_token_limit_is_added_only_where_the_default_would_fail():
    assert (await body_sent("anthropic"))["max_tokens"] == 16384
    assert (await body_sent("tgi", version="2.4.0"))["max_tokens"] == 4096
    assert not {"max_tokens", "top_p"} & (await body_sent("tgi", version="3.3.7", top_p=1)).keys()
    assert "max_tokens" not in await body_sent("generic")


async def test_tgi_gets_the_limit_that_fits():
    def tgi(request):
        limit = request.json["max_tokens"]
        words = f"`inputs` tokens + `max_new_tokens` must be <= 2048. Given: 48 `inputs` tokens and {limit} more"
        return Reply(error=f"Input validation error: {words}") if limit > 2000 else "ok"

    with ScriptedServer(tgi, dialect="tgi", version="2.4.1") as server:
        assert (await ask(at(server), JsonSchema(S))).text == "ok"
    assert [request.json["max_tokens"] for request in server.requests] == [4096, 2000]


async def test_a_field_that_we_added_is_withdrawn_if_the_server_objects():
    def fussy(request):
        if "stream_options" in request.json:
            return Reply(status=422, body={"detail": [{"loc": ["body", "stream_options"], "msg": "Not permitted"}]})
        if "max_tokens" in request.json:
            return Reply(status=400, error="'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        return "ok"

    with ScriptedServer(fussy) as server:
        remote = at(server)
        assert (await ask(remote, JsonSchema(S), max_tokens=5)).text == "ok"
        assert server.requests[2].json["max_completion_tokens"] == 5
        await ask(remote)
    assert len(server.requests) == 4


async def test_a_server_that_will_not_stream_is_asked_for_the_whole_reply():
    def unverified(request):
        refusal = Reply(status=400, error="Your organization must be verified to stream this model.")
        return refusal if request.json["stream"] else "ok"

    with ScriptedServer(unverified) as server:
        assert (await ask(at(server), JsonSchema(S))).text == "ok"
    assert "stream_options" not in server.requests[1].json


async def test_extra_body_adds_overrides_and_removes():
    with ScriptedServer("ok", dialect="ollama") as server:
        remote = at(server, extra_body={"options": {"num_ctx": 9}, "think": True}, headers={"X-Team": "a"})
        await ask(remote, seed=1, extra_body={"think": False, "shift": None})
    body = server.requests[0].json
    assert (body["options"], body["think"], "shift" in body) == ({"seed": 1, "num_ctx": 9}, False, False)
    assert all(request.headers["x-team"] == "a" for request in server.requests + server.probes)


async def test_a_conversation_for_anthropic():
    body = await body_sent("anthropic", messages=CONVERSATION)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "Done."}]}
    assert body["system"] == [{"type": "text", "text": "Be brief."}]
    assert body["messages"] == [
        {"role": "user", "content": [{"type": "text", "text": "Look."}, image]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "zoom", "input": {"by": 2}}]},
        {"role": "user", "content": [result, {"type": "text", "text": "Well?"}]},
    ]


async def test_a_conversation_for_ollama():
    assert (await body_sent("ollama", messages=CONVERSATION))["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Look.", "images": ["AAAA"]},
        {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "zoom", "arguments": {"by": 2}}}]},
        {"role": "tool", "content": "Done.", "tool_name": "zoom"},
        {"role": "user", "content": "Well?"},
    ]


async def test_a_conversation_for_chat_servers():
    assert (await body_sent("openai", messages=CONVERSATION))["messages"] == CONVERSATION
    older = [{"role": "system", "content": "Be brief."}, *CONVERSATION[1:]]
    assert (await body_sent("vllm", messages=CONVERSATION))["messages"] == older


@pytest.mark.parametrize(
    ("dialect", "content"),
    [
        ("ollama", [{"type": "image_url", "image_url": {"url": "https://pictures.example/cat.png"}}]),
        ("ollama", [{"text": "no type"}]),
        ("anthropic", 7),
        ("generic", b"bytes"),
    ],
)
async def test_a_prompt_that_cannot_be_sent(dialect, content):
    with pytest.raises(ConfigError):
        await body_sent(dialect, messages=[{"role": "user", "content": content}])


@pytest.mark.parametrize("ignore_stream", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_reply_comes_back(dialect, ignore_stream):
    script = Reply("héllo 😀", reasoning="Let me see.", usage=Usage(5, 7), finish="length", ignore_stream=ignore_stream)
    with ScriptedServer(script, dialect=dialect) as server:
        reply = await ask(at(server, dialect=dialect))
    # Mistral is not asked for its usage, and the scripted server streams none unasked.
    usage = None if (dialect, ignore_stream) == ("mistral", False) else Usage(5, 7)
    assert reply == Delta("héllo 😀", "Let me see.", finish="length", usage=usage, request_id="req_1")


@pytest.mark.parametrize(
    ("dialect", "script", "expected"),
    [
        ("openai", Reply(refusal="I cannot."), {"refusal": "I cannot.", "finish": "stop"}),
        ("azure", Reply("Th", finish="refused"), {"finish": "refused"}),
        ("anthropic", Reply(refusal="No."), {"finish": "refused"}),
        ("anthropic", Reply("{}", finish="invalid"), {"finish": "invalid"}),
        ("anthropic", Reply("{}", usage=Usage(9, 2, 0, 6)), {"usage": Usage(9, 2, 0, 6)}),
        ("openai", Reply("{}", usage=Usage(9, 8, 7, 6)), {"usage": Usage(9, 8, 7, 6)}),
    ],
)
async def test_endings(dialect, script, expected):
    with ScriptedServer(script, dialect=dialect) as server:
        reply = await ask(at(server, dialect=dialect))
    assert {name: getattr(reply, name) for name in expected} == expected


async def test_gemini_counts_reasoning_in_its_total():
    last = b'{"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":5,"completion_tokens":2,"total_tokens":37}}'
    assert (await ask(replaying([events(last)], "gemini"))).usage == Usage(5, 32, reasoning_tokens=30)


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_an_error_inside_each_servers_200(dialect):
    before = Delta()
    constraint = JsonObject() if dialect == "deepseek" else JsonSchema(S)
    script = Reply("so far", error="Model is overloaded", error_code=503)
    with ScriptedServer(script, dialect=dialect) as server, pytest.raises(ServerError, match="overloaded") as raised:
        await ask(at(server, dialect=dialect), constraint, into=before)
    assert (before.text, raised.value.retryable, raised.value.request_id) == ("so far", True, "req_1")


@pytest.mark.parametrize(
    ("script", "kind", "hint"),
    [
        (Reply(status=404, error="model 'x' not found"), ModelNotFound, "The server has llama3:8b."),
        (Reply(status=400, error="the input length exceeds the context length"), PromptTooLong, "num_ctx"),
        (Reply(status=401), ServerError, "No key was sent"),
    ],
)
async def test_hints_use_what_is_known_of_the_server(script, kind, hint):
    with ScriptedServer(script, dialect="ollama", model="llama3:8b") as server, pytest.raises(kind) as raised:
        await ask(at(server))
    assert hint in raised.value.hint
