"""Classify many texts at once, with a progress bar.

python examples/bulk.py [BACKEND]
"""

import sys
from typing import Literal

from pydantic import BaseModel

from jsonrail import JsonrailError, SyncClient

REVIEWS = ["Arrived early and works well.", "It broke on the second day.", "Lovely colour, I would buy it again."]


class Verdict(BaseModel):
    sentiment: Literal["positive", "negative"]


with SyncClient(*sys.argv[1:]) as client:
    outcomes = client.map([f"Review: {review}" for review in REVIEWS], Verdict, concurrency=8, progress=True)

for review, outcome in zip(REVIEWS, outcomes, strict=True):
    print(f"{'failed' if isinstance(outcome, JsonrailError) else outcome.value.sentiment:<9} {review}")
