"""What attempts, costs and traces tell about a call."""

import json
from decimal import Decimal

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from jsonrail import Client, InvalidOutput, Remote, Task, Tools, Usage
from jsonrail.testing import Reply, ScriptedBackend, ScriptedServer
from tests.support.models import GOOD, Hero

pytestmark = pytest.mark.anyio

STOPPED_EARLY = Reply('{"name": 12345', tail="6")


def served_by(provider, model, *replies):
    backend = ScriptedBackend(*replies)
    backend.provider, backend.model = provider, model
    return backend


async def test_an_attempt_says_what_was_sent_and_how_it_ended():
    backend = served_by("openai", "gpt-4o-mini", STOPPED_EARLY, GOOD)
    [result] = await Client(backend).map([Task("A secret", id="row 7")], Hero)
    failed, good = result.attempts
    assert (failed.call_id, failed.task_id, good.model) == (good.call_id, "row 7", "gpt-4o-mini")
    assert [(attempt.finish_reason, attempt.usage.estimated) for attempt in result.attempts] == [
        (None, True),
        ("stop", False),
    ]
    assert min(failed.usage.input_tokens, failed.usage.output_tokens) > 0
    assert good.messages == backend.requests[1].messages
    assert type(failed.error).__name__ in repr(failed)
    assert "secret" not in repr(result.attempts)
    assert (await Client(backend).generate("Go", Hero)).attempts[0].call_id != good.call_id


async def test_cost_comes_from_the_price_list_and_is_unknown_for_other_models():
    reply = Reply(GOOD, usage=Usage(2_000_000, 1_000_000, cached_tokens=1_000_000))
    known = await Client(served_by("openai", "gpt-4o-mini", reply)).generate("Go", Hero)
    assert known.cost == Decimal("0.15") + Decimal("0.075") + Decimal("0.60")
    for provider, model in [("openai", "mine"), ("vllm", "gpt-4o-mini"), (None, None)]:
        assert (await Client(served_by(provider, model, reply)).generate("Go", Hero)).cost is None


async def test_a_write_to_the_cache_for_an_hour_has_its_own_price():
    usage = Usage(100_000, 100, 50, cache_write_tokens=100_000, cache_write_1h_tokens=100_000)
    with ScriptedServer(Reply(GOOD, usage=usage)) as server:
        async with Client(Remote("claude-sonnet-4-6", base_url=server.base_url, dialect="anthropic")) as client:
            result = await client.generate("Go", Hero)
    assert (result.usage, result.cost) == (usage, Decimal("0.6015"))


@pytest.mark.parametrize(
    ("reported", "dollars"),
    [
        ({"cost": 0.0045}, Decimal("0.0045")),
        ({"cost": 0}, 0),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, Decimal("0.3")),
        ({"cost": {"total_cost": 0.005}}, Decimal("0.005")),
        ({"cost_in_usd_ticks": 12_500_000}, Decimal("0.00125")),
        ({"cost": "free"}, None),
    ],
)
async def test_cost_is_what_the_server_says_that_it_charged(reported, dollars):
    body = {"choices": [{"message": {"content": GOOD}, "finish_reason": "stop"}], "usage": reported}
    with ScriptedServer(Reply(body=body)) as server:
        async with Client(Remote("m", base_url=server.base_url, dialect="generic")) as client:
            assert (await client.generate("Go", Hero)).cost == dollars


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The global provider can be set only once in a process.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


async def test_a_call_and_its_attempts_are_spans_below_the_applications_own(spans):
    with trace.get_tracer("app").start_as_current_span("handler"):
        await Client(served_by("gemini", "flash", STOPPED_EARLY, GOOD)).generate("A secret", Hero, temperature=0)
    failed, good, call, handler = spans()
    assert [span.parent.span_id for span in (failed, good, call)] == [s.context.span_id for s in (call, call, handler)]
    assert (good.name, good.kind, call.status.is_ok, failed.status.is_ok) == ("chat flash", trace.SpanKind.CLIENT, 1, 0)
    assert good.attributes["gen_ai.provider.name"] == "gcp.gemini"
    assert good.attributes["gen_ai.response.finish_reasons"] == ("stop",)
    assert good.attributes["gen_ai.usage.output_tokens"] > good.attributes["gen_ai.request.temperature"] == 0
    assert not any(word in span.to_json() for span in spans() for word in ("secret", "Ada", "12345"))


async def test_prompts_and_replies_are_recorded_on_request(spans, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    await Client(ScriptedBackend(GOOD)).generate("Go", Hero)
    attributes = spans()[0].attributes
    assert json.loads(attributes["gen_ai.input.messages"])[-1]["parts"] == [{"type": "text", "content": "Go"}]
    assert json.loads(attributes["gen_ai.output.messages"])[0]["parts"][0]["content"] == GOOD


async def test_calls_their_results_and_every_count_have_the_conventions_names(spans, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    reply = Reply("Here.", tool_calls=[("Hero", GOOD)], usage=Usage(100, 20, 15, 10, 30))
    client = Client(ScriptedBackend(reply))
    first = await client.generate("Go", Tools(Hero))
    [call] = first.value.calls
    await client.generate([*first.messages, call.reply("Done.")], Tools(Hero))
    written, sent_back = (span.attributes for span in spans() if span.name.startswith("chat"))
    *_, turn, result = json.loads(sent_back["gen_ai.input.messages"])
    assert json.loads(written["gen_ai.output.messages"])[0]["parts"] == turn["parts"]
    assert turn["parts"][1:] == [{"type": "tool_call", "id": call.id, "name": "Hero", "arguments": json.loads(GOOD)}]
    assert result["parts"] == [{"type": "tool_call_response", "id": call.id, "response": "Done."}]
    names = ("reasoning.output_tokens", "cache_read.input_tokens", "cache_write.input_tokens")
    assert [written[f"gen_ai.usage.{name}"] for name in names] == [15, 10, 30]


async def test_a_failed_or_abandoned_call_ends_its_span_with_the_errors_class(spans):
    with pytest.raises(InvalidOutput):
        await Client(ScriptedBackend(GOOD), max_attempts=1).generate("Go", Hero, check=lambda hero: False)
    async with Client(ScriptedBackend(GOOD)).stream("Go", Hero) as stream:
        await anext(stream.events())
    assert [span.attributes["error.type"] for span in spans()] == ["InvalidOutput"] * 2 + ["Abandoned"] * 2
