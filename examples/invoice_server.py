"""Stream an invoice from a FastAPI endpoint as server-sent events, and print each OpenTelemetry span.

pip install fastapi uvicorn opentelemetry-sdk
python examples/invoice_server.py [BACKEND] [--port 8123]
curl -N http://127.0.0.1:8123/invoice --json '{"text": "Invoice A-17, due 5 March 2026. 3 hammers at 12.50."}'
"""

import argparse
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import date
from decimal import Decimal
from typing import Annotated

import uvicorn
from fastapi import Body, FastAPI
from fastapi.sse import EventSourceResponse, ServerSentEvent
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pydantic import BaseModel, Field

from jsonrail import Client, JsonrailError, Quoted


class Line(BaseModel):
    product: Annotated[str, Quoted()]
    quantity: int
    price: Decimal


class Invoice(BaseModel):
    invoice_id: Annotated[str | None, Quoted()] = Field(description="The invoice's number, as printed")
    due: date
    lines: list[Line]


parser = argparse.ArgumentParser()
parser.add_argument("backend", nargs="?", default="local")
parser.add_argument("--port", type=int, default=8123)
arguments = parser.parse_args()

# FastAPI and jsonrail both find the global provider. In production, use an OTLP exporter in a BatchSpanProcessor.
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
trace.set_tracer_provider(provider)

# All requests share one client, and with it the connections or the loaded model.
client = Client(arguments.backend)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with client:
        await client.load()
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/invoice", response_class=EventSourceResponse)
async def read_invoice(text: Annotated[str, Body(embed=True)]) -> AsyncIterator[ServerSentEvent]:
    """Send "partial" events, each of which replaces the one before, and then one "invoice" or "error" event."""
    try:
        async with client.stream(text, Invoice) as stream:
            async for partial in stream.partials():
                yield ServerSentEvent(event="partial", data=partial)
            result = await stream.result()
        yield ServerSentEvent(event="invoice", data=result.value)
    except JsonrailError as error:
        # The status 200 has already been sent, so a failure has to be an event.
        yield ServerSentEvent(event="error", data={"type": type(error).__name__})


uvicorn.run(app, port=arguments.port, access_log=False)
