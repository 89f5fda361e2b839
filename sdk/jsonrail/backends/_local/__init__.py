"""The bundled engine. Importing this package does not import torch: that waits for `Local.load`.

`Local` (in `_backend`) is the async face of the engine. The work is done in four folders:

    loading/      turns a model's name into a running engine, and chooses the runner that suits the model
    scheduling/   the decode thread: which requests share a forward pass, and which prefix caches they reuse
    decoding/     one request's way from messages to text and tool calls: grammar, masks, speculation and sampling
    runners/      three ways to run a forward pass over a key-value cache
"""

from jsonrail.backends._local._backend import Local

__all__ = ["Local"]
