"""Works out where each value of a reply stands in the source, and how far to trust it. Nothing here does I/O."""

from jsonrail._evidence._agreement import most_agreed, pair_items
from jsonrail._evidence._alignment import logprobs_by_pointer
from jsonrail._evidence._gather import agreement_by_pointer, gather_evidence

__all__ = ["agreement_by_pointer", "gather_evidence", "logprobs_by_pointer", "most_agreed", "pair_items"]
