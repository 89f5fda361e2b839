"""Text in, events and a value out. No I/O and no clock.

framing (prose, fences, reasoning) ─> parser (repairs) ─> a plan's decoder ─> builder (checks, events) ─> answers
"""

from jsonrail._guard._guard import CallGuard, Guard
from jsonrail._types._events import Event, Repair, Restart, TextAdded, TextReplaced, ValueDone
from jsonrail._types._guard_options import Limits

__all__ = ["CallGuard", "Event", "Guard", "Limits", "Repair", "Restart", "TextAdded", "TextReplaced", "ValueDone"]
