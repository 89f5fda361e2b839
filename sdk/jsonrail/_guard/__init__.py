"""Text in, events and a value out. No I/O and no clock.

framing (prose, fences, reasoning) ─> parser (repairs) ─> a plan's decoder ─> builder (checks, events) ─> answers
"""
