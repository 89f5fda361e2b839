"""Text in, events and a value out. No I/O and no clock.

framing (prose, fences, reasoning) ─> parser (repairs) ─> a plan's decoder ─> builder (checks, events) ─> answers
"""

from jsonrail.guard._guard import Guard
from jsonrail.guard._records import Event, Limits, Repair, Restart, TextAdded, TextReplaced, ValueDone

__all__ = ["Event", "Guard", "Limits", "Repair", "Restart", "TextAdded", "TextReplaced", "ValueDone"]
