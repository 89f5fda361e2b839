"""What attempts, costs and traces tell about a call."""

import json
from decimal import Decimal

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from jsonrail import Client, InvalidOutput, Task, Usage
from jsonrail.testing import Reply, ScriptedBackend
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


async def test_a_failed_or_abandoned_call_ends_its_span_with_the_errors_class(spans):
    with pytest.raises(InvalidOutput):
        await Client(ScriptedBackend(GOOD), max_attempts=1).generate("Go", Hero, check=lambda hero: False)
    async with Client(ScriptedBackend(GOOD)).stream("Go", Hero) as stream:
        await anext(stream.events())
    assert [span.attributes["error.type"] for span in spans()] == ["InvalidOutput"] * 2 + ["Abandoned"] * 2
