"""The bundled engine. Importing it loads no torch: that waits for `Local.load`.

_backend     the async face: options, loading once, room, the stream of deltas
_load        a name in, an `Engine` out: device, dtype, weights and the runner that suits the architecture
_engine      the decode thread: schedule, run, choose, settle
_scheduler   who gets a slot, what it can reuse, and how much each request feeds in a step
_reply       one request's tokens: forced tokens, drafts and reasoning
_speller     quotes that were meant as text, and other tokens that the grammar takes only respelled
_intent      what a refused favourite shows that the model does not mean
_rail        one request's place in its grammar
_runner      what a forward pass takes; `_ragged`, `_fixed` and `_serial` are the three ways to run one
"""

from jsonrail.backends.local._backend import Local

__all__ = ["Local"]
