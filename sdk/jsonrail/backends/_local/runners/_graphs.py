"""CUDA graphs, which replay a recorded forward pass without the cost of launching each kernel from Python.

Every shape is captured at load, so that no request waits for a capture. A graph is used only if, on other inputs than
it was captured with, its replay agrees with an eager pass. A shape whose capture fails leaves the others their graphs.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, KeysView
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from jsonrail.backends._local._failures import summary

#: Records what a function does on the device, and returns a function that does it again.
Capture = Callable[[Callable[[], object]], Callable[[], object]]

_Shape = TypeVar("_Shape")
_logger = logging.getLogger("jsonrail")
# These methods of a tensor copy its values to the host.
_READS = {"__bool__", "__float__", "__index__", "__int__", "cpu", "equal", "item", "nonzero", "numpy", "tolist"}
# torch allows one capture at a time in a process, and a program may have several engines.
_capturing = threading.Lock()


class _Graph(NamedTuple):
    inputs: Tensor
    replay: Callable[[], object]
    logits: Tensor


class Graphs(Generic[_Shape]):
    """The graphs of one runner, by the shape of their pass."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._graphs: dict[_Shape, _Graph] = {}
        # All graphs write their logits to the buffer of the first, since the vocabulary makes it large.
        self._buffer: Tensor | None = None
        self._has_warned = False

    @property
    def shapes(self) -> KeysView[_Shape]:
        """The shapes that have a graph."""
        return self._graphs.keys()

    def record(
        self, shape: _Shape, capture: Capture, function: Callable[[Tensor], Tensor], blank: Tensor, sample: Tensor
    ) -> None:
        """Capture `function(blank)`, and check it on `sample`, for which the first row of logits must mean something.

        No later shape may have more rows of logits than the first.
        """
        expected = function(sample.to(self._device))
        if self._buffer is None:
            self._buffer = torch.empty_like(expected)
        inputs, logits = blank.to(self._device, copy=True), self._buffer[: len(expected)]
        try:
            # A capture that fails half way can leave torch's allocator broken, so the usual cause is ruled out first.
            with _NoReads():
                function(inputs)
            self._graphs[shape] = _Graph(inputs, capture(lambda: logits.copy_(function(inputs))), logits)
            logits.fill_(torch.nan)
            if not agree(self.replay(shape, sample)[:1], expected[:1]):
                raise RuntimeError("a replayed pass differs from the eager one")
        except Exception as error:
            self._graphs.pop(shape, None)
            # One cause usually fails many shapes, so only the first is reported.
            if not self._has_warned:
                _logger.warning("Some steps run without a CUDA graph, and so more slowly: %s", summary(error))
            self._has_warned = True

    def replay(self, shape: _Shape, inputs: Tensor) -> Tensor:
        """Run a shape's graph on inputs from the host. The logits are valid only until the next replay."""
        graph = self._graphs[shape]
        graph.inputs.copy_(inputs, non_blocking=True)
        graph.replay()
        return graph.logits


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


class CudaCapture:
    """Captures graphs on one device. They share a memory pool, and none is freed while another can be replayed."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        # From torch 2.12 on, freeing a graph frees the cuBLAS workspace that all graphs of its stream use. So even a
        # graph that has failed or been rejected stays here.
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def __call__(self, function: Callable[[], object]) -> Callable[[], object]:
        graph = torch.cuda.CUDAGraph()
        self._graphs.append(graph)
        # The outer context puts the stream back even when ending a failed capture raises.
        with _capturing, torch.cuda.device(self._device), torch.cuda.stream(torch.cuda.current_stream(self._device)):
            # Libraries set up their workspaces for a stream on first use, which must not happen during capture.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                function()
            # "thread_local" leaves the program's other threads free to use the device.
            with torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"):
                function()
        return partial(self._replay, len(self._graphs) - 1)

    def _replay(self, index: int) -> None:
        self._graphs[index].replay()
