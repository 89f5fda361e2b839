"""Guard an existing OpenAI program by changing one line.

OPENAI_API_KEY=... python examples/wrap_openai.py   # set OPENAI_BASE_URL for another server
"""

import openai
from pydantic import BaseModel

from jsonrail import Timeouts, wrap


class Scores(BaseModel):
    # OpenAI's strict mode refuses a map. The wrapper sends it as a list of pairs, and turns it back.
    points: dict[str, int]


client = wrap(openai.OpenAI(), timeouts=Timeouts(first_token=20))

try:
    completion = client.chat.completions.parse(
        model="gpt-5.4-mini",
        messages=[{"role": "user", "content": "Reds scored 3 and Blues scored 1."}],
        response_format=Scores,
    )
    print(completion.choices[0].message.parsed)
except openai.APITimeoutError as error:
    print(error)
