"""CUDA graphs, which replay a recorded forward pass without the cost of launching each kernel from Python.

A shape runs eagerly when it is first met, and is then captured. The graph is kept only if its replay agrees with that
eager pass. A shape whose capture fails runs eagerly from then on, and the other shapes keep their graphs.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from jsonrail.backends._local._failures import summary

#: Records what a function does on the device, and returns a function that does it again.
Capture = Callable[[Callable[[], object]], Callable[[], object]]

_MAX_GRAPHS = 128
# These methods of a tensor copy its values to the host.
_READS = {"__bool__", "__float__", "__index__", "__int__", "cpu", "equal", "item", "nonzero", "numpy", "tolist"}
# torch allows one capture at a time in a process, and a program may have several engines.
_capturing = threading.Lock()


class _Graph(NamedTuple):
    inputs: Tensor
    replay: Callable[[], object]
    logits: Tensor


class Graphs:
    """The graphs of one runner, by the shape of their pass."""

    def __init__(self, device: torch.device, capture: Capture) -> None:
        self._device = device
        self._capture = capture
        self._graphs: dict[Hashable, _Graph] = {}
        # Graphs with equally many logits share a buffer, since the vocabulary makes each one large.
        self._buffers: dict[int, Tensor] = {}
        self._eager_shapes: set[Hashable] = set()

    def run(self, shape: Hashable, function: Callable[[Tensor], Tensor], inputs: Tensor, used: int) -> Tensor:
        """Return `function(inputs)`, by a graph if this shape has one. The function must be safe to repeat.

        Only the first `used` rows of the result mean anything, and only until the next call.
        """
        if graph := self._graphs.get(shape):
            graph.inputs.copy_(inputs, non_blocking=True)
            graph.replay()
            return graph.logits
        inputs = inputs.to(self._device, non_blocking=True, copy=True)
        eager = function(inputs)
        if used and shape not in self._eager_shapes and len(self._graphs) < _MAX_GRAPHS:
            try:
                self._graphs[shape] = self._record(function, inputs, eager, used)
            except Exception as error:
                self._keep_eager(shape, error)
                # A wrong replay has also written wrong keys and values.
                return function(inputs)
        return eager

    def _keep_eager(self, shape: Hashable, error: Exception) -> None:
        # One cause usually fails many shapes, so only the first is reported.
        is_first = not self._eager_shapes
        self._eager_shapes.add(shape)
        if is_first:
            message = f"Some steps run without a CUDA graph, and so more slowly: {summary(error)}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _record(self, function: Callable[[Tensor], Tensor], inputs: Tensor, eager: Tensor, used: int) -> _Graph:
        # A capture that fails half way can leave torch's allocator broken, so the usual cause is ruled out first.
        with _NoReads():
            function(inputs)
        logits = self._buffers.setdefault(len(eager), torch.empty_like(eager))
        replay = self._capture(lambda: logits.copy_(function(inputs)))
        logits.fill_(torch.nan)
        replay()
        if not agree(logits[:used], eager[:used]):
            raise RuntimeError("a replayed pass differs from the eager one")
        return _Graph(inputs, replay, logits)


class _NoReads(TorchFunctionMode):
    """Raises where this thread reads a tensor's values, which a graph cannot repeat."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", None)
        if name in _READS:
            raise RuntimeError(f"the model waits for the device in the middle of a pass, at {name}")
        return func(*args, **(kwargs or {}))


def agree(logits: Tensor, expected: Tensor) -> bool:
    """Whether two ways to compute the same logits are no further apart than rounding explains."""
    tolerance = 0.002 if expected.dtype == torch.float32 else 0.1
    logits, expected = logits.float(), expected.float()
    if logits.shape != expected.shape:
        return False
    return bool(((logits - expected).std(dim=-1) <= tolerance * expected.std(dim=-1)).all())


def cuda_capture(device: torch.device) -> Capture:
    """Make the function that captures graphs on `device`. Its graphs share one memory pool."""
    pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def capture(function: Callable[[], object]) -> Callable[[], object]:
        graph = torch.cuda.CUDAGraph()
        # The outer context puts the stream back even when ending a failed capture raises.
        with _capturing, torch.cuda.device(device), torch.cuda.stream(torch.cuda.current_stream(device)):
            # Libraries set up their workspaces for a stream on first use, which must not happen during capture.
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                function()
            # "thread_local" leaves the program's other threads free to use the device.
            with torch.cuda.graph(graph, pool=pool, stream=stream, capture_error_mode="thread_local"):
                function()
        return graph.replay

    return capture
