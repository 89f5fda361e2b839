"""A tracer records the same span for a wrapped call as for an unwrapped one, whenever it is turned on."""

import openai
import pytest
from openinference.instrumentation.openai import OpenAIInstrumentor as OpenInference
from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor as OpenTelemetry
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from jsonrail import Usage, wrap
from jsonrail.testing import Reply, ScriptedServer
from tests.wrap.conftest import done

pytestmark = pytest.mark.anyio

FUNCTION = {"name": "order", "parameters": {"type": "object", "properties": {"count": {"type": "integer"}}}}
ASK = {
    "model": "m",
    "messages": [{"role": "user", "content": "Go"}],
    "tools": [{"type": "function", "function": FUNCTION}],
}
GOOD, BAD = (Reply(tool_calls=[("order", text)], usage=Usage(3, 4)) for text in ('{"count": 2}', '{"count": []}'))


async def ask(client, streamed):
    options = {"stream": True, "stream_options": {"include_usage": True}} if streamed else {}
    answer = await done(client.chat.completions.create(**ASK, **options))
    if streamed and isinstance(client, openai.AsyncOpenAI):
        [chunk async for chunk in answer]
    elif streamed:
        list(answer)


def content(span):
    """The attributes, but for those that hold the id of a reply or of a call."""
    return {name: value for name, value in span.attributes.items() if not name.endswith((".id", "output.value"))}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("used_before", [False, True])
@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
@pytest.mark.parametrize("tracer", [OpenInference, OpenTelemetry], ids=["openinference", "opentelemetry"])
async def test_a_call_with_a_retry_has_one_span_with_the_usual_content(tracer, kind, used_before, streamed):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with ScriptedServer(*[GOOD] * (2 if used_before else 1), BAD, GOOD) as server:
        plain = kind(base_url=server.base_url, api_key="test-key")
        wrapped = wrap(plain)
        if used_before:
            await ask(wrapped, streamed)
        tracer().instrument(tracer_provider=provider)
        try:
            await ask(plain, streamed)
            await ask(wrapped, streamed)
        finally:
            tracer().uninstrument()
            await done(wrapped.close())
    usual, ours = map(content, exporter.get_finished_spans())
    assert ours == usual
    assert 4 in ours.values()
