"""A whole agent loop. Usage: python examples/agent.py [MODEL], where MODEL is "openai:gpt-4o-mini" or the like."""

import sys

from jsonrail import SyncClient, Tools


def get_order(number: int) -> dict:
    """Look up an order by its number."""
    return {"number": number, "status": "shipped", "carrier": "DHL"}


messages = [{"role": "user", "content": "Where is my order 1047?"}]
with SyncClient(*sys.argv[1:]) as client:
    for _ in range(5):
        result = client.generate(messages, Tools(get_order))
        if not result.value.calls:
            break
        messages = [*result.messages, *(call.reply(get_order(**call.arguments)) for call in result.value.calls)]
print(result.value.answer)
