"""One small program for each framework, set up as the manual shows. Each asks for an `Order` and returns its count."""

import agents
import instructor
import pydantic_ai
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.tools import FunctionTool
from llama_index.llms.openai import OpenAI as LlamaOpenAI
from pydantic import BaseModel, ValidationError
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

MODEL, PROMPT = "gpt-5.4-mini", "Order two."
#: How many replies each program takes before it gives up.
TURNS = 4

agents.set_tracing_disabled(True)


class Order(BaseModel):
    count: int


def order_tool():
    """A tool, and the list of the counts that it has been run with."""
    counts = []

    async def order(count: int) -> str:
        """Place an order."""
        counts.append(Order(count=count).count)
        return "Placed."

    return order, counts


async def run_agents_sdk(model, streamed):
    order, counts = order_tool()
    agent = agents.Agent("clerk", model=model, tools=[agents.function_tool(order)])
    if streamed:
        async for _ in agents.Runner.run_streamed(agent, PROMPT, max_turns=TURNS).stream_events():
            pass
    else:
        await agents.Runner.run(agent, PROMPT, max_turns=TURNS)
    return counts


async def agents_sdk_chat(client, streamed):
    return await run_agents_sdk(agents.OpenAIChatCompletionsModel(MODEL, client), streamed)


async def agents_sdk_responses(client, streamed):
    return await run_agents_sdk(agents.OpenAIResponsesModel(MODEL, client), streamed)


async def run_pydantic_ai(agent, streamed):
    async def read_events(_, events):
        async for _ in events:
            pass

    return (await agent.run(PROMPT, event_stream_handler=read_events if streamed else None)).output


async def pydantic_ai_chat(client, streamed):
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client))
    order = await run_pydantic_ai(pydantic_ai.Agent(model, output_type=Order, retries=TURNS - 1), streamed)
    return [order.count]


async def pydantic_ai_native(client, streamed):
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client))
    agent = pydantic_ai.Agent(model, output_type=pydantic_ai.NativeOutput(Order), retries=TURNS - 1)
    return [(await run_pydantic_ai(agent, streamed)).count]


async def pydantic_ai_responses(client, streamed):
    order, counts = order_tool()
    model = OpenAIResponsesModel(MODEL, provider=OpenAIProvider(openai_client=client))
    await run_pydantic_ai(pydantic_ai.Agent(model, tools=[order], retries=TURNS - 1), streamed)
    return counts


def langchain_model(client):
    return ChatOpenAI(
        model=MODEL,
        api_key=client.api_key,
        base_url=str(client.base_url),
        root_async_client=client,
        async_client=client.chat.completions,
    )


async def langchain_tools(client, streamed):
    model, messages = langchain_model(client).bind_tools([Order]), [HumanMessage(PROMPT)]
    for _ in range(TURNS):
        if streamed:
            first, *rest = [chunk async for chunk in model.astream(messages)]
            reply = sum(rest, first)
        else:
            reply = await model.ainvoke(messages)
        [call] = reply.tool_calls + reply.invalid_tool_calls
        try:
            return [Order.model_validate(call["args"]).count]
        except ValidationError as error:
            messages += [reply, ToolMessage(str(error), tool_call_id=call["id"])]
    return []


async def langchain_structured(client, streamed):
    model = langchain_model(client).with_structured_output(Order)
    order = [order async for order in model.astream(PROMPT)][-1] if streamed else await model.ainvoke(PROMPT)
    return [order.count]


async def instructor_tools(client, streamed):
    ask = {"model": MODEL, "messages": [{"role": "user", "content": PROMPT}], "response_model": Order}
    patched = instructor.from_openai(client)
    if streamed:
        return [[order async for order in patched.create_partial(**ask, max_retries=TURNS)][-1].count]
    return [(await patched.create(**ask, max_retries=TURNS)).count]


async def llama_index_agent(client, streamed):
    order, counts = order_tool()
    llm = LlamaOpenAI(
        MODEL, api_key=client.api_key, api_base=str(client.base_url), async_openai_client=client, max_retries=0
    )
    agent = FunctionAgent(llm=llm, tools=[FunctionTool.from_defaults(async_fn=order)], streaming=streamed)
    await agent.run(PROMPT, max_iterations=TURNS)
    return counts


PROGRAMS = [
    agents_sdk_chat,
    agents_sdk_responses,
    pydantic_ai_chat,
    pydantic_ai_native,
    pydantic_ai_responses,
    langchain_tools,
    langchain_structured,
    instructor_tools,
    llama_index_agent,
]
