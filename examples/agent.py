"""An agent with three tools. jsonrail validates each call, and this loop runs it.

python examples/agent.py                                            # the bundled engine
python examples/agent.py my-model --base-url http://127.0.0.1:8080  # llama-server, or any other server
python examples/agent.py openai:gpt-5.4-mini --ask "Refund order 1047, since it came broken."
"""

import argparse

from jsonrail import Remote, SyncClient, Tools

MOST_STEPS = 5


def get_order(number: int) -> dict:
    """Look up an order by its number."""
    return {"number": number, "status": "shipped", "tracking_code": "JD0142"}


def track_parcel(tracking_code: str) -> dict:
    """Say where a parcel is, and when it arrives."""
    return {"tracking_code": tracking_code, "city": "Leipzig", "arrives": "Friday"}


def refund_order(number: int, reason: str) -> dict:
    """Give the customer the money for an order back."""
    return {"number": number, "reason": reason, "refunded": True}


TOOLS = {tool.__name__: tool for tool in (get_order, track_parcel, refund_order)}


def answer(client: SyncClient, question: str) -> str:
    messages = [{"role": "user", "content": question}]
    for _ in range(MOST_STEPS):
        result = client.generate(messages, Tools(*TOOLS.values()))
        if not result.value.calls:
            return result.value.answer
        messages = result.messages
        for call in result.value.calls:
            print(f"Calling {call.name} with {call.arguments}")
            messages.append(call.reply(TOOLS[call.name](**call.arguments)))
    return f"The model gave no answer in {MOST_STEPS} steps."


parser = argparse.ArgumentParser()
parser.add_argument("model", nargs="?", default="local")
parser.add_argument("--base-url")
parser.add_argument("--ask", default="Where is my order 1047?")
arguments = parser.parse_args()

backend = Remote(arguments.model, base_url=arguments.base_url) if arguments.base_url else arguments.model
with SyncClient(backend, temperature=0, max_tokens=300) as client:
    print(answer(client, arguments.ask))
