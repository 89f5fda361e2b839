"""Works out where each value of a reply stands in the source, and how far to trust it. Nothing here does I/O."""

from jsonrail._evidence._agreement import most_agreed, pair_items
from jsonrail._evidence._alignment import logprobs_by_pointer
from jsonrail._evidence._features import gather_features
from jsonrail._evidence._gather import agreement_by_pointer, gather_evidence
from jsonrail._evidence._identity import field_digests
from jsonrail._evidence._precedents import ShownExample

__all__ = [
    "ShownExample",
    "agreement_by_pointer",
    "field_digests",
    "gather_evidence",
    "gather_features",
    "logprobs_by_pointer",
    "most_agreed",
    "pair_items",
]
