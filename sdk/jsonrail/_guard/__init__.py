"""Text in, events and a value out. It does no I/O.

framing (prose, fences, reasoning) ─> parser (repairs) ─> a plan's decoder ─> builder (checks, events) ─> answers
"""
