"""A fake CUDA device, on which the whole engine runs with real numbers.

Its tensors lie in the host's memory, but they say that they are on "cuda:0", and they are held to CUDA's rules:

- An operation may not mix them with the host's tensors.
- While a graph is captured, nothing may be copied from the host, and nothing may wait for the device.
- A graph repeats its operations on the same memory, with every Python value frozen.
- Freeing a graph breaks the others of its stream, as it does from torch 2.12 on.
- Memory is limited, and what was once needed stays reserved until `empty_cache`.

torch's own fake tensors have no values, so no request could finish on them.
"""

import os
import threading
import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from tests.local.kernels import stand_in

CUDA = torch.device("cuda:0")
_PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}
#: The result of these, or its shape, depends on values that the host has to wait for.
_WAITS = {"__bool__", "__float__", "__index__", "__int__", "allclose", "equal", "item", "tolist"}
_WAITS |= {"argwhere", "bincount", "masked_select", "nonzero", "unique", "unique_consecutive"}
#: These take tensors of both kinds, and move no numbers.
_NEUTRAL = {"__get__", "__set__", "_has_compatible_shallow_copy_type", "_parse_to", "device"}
_FROM_HOST_DATA = {"as_tensor", "new_tensor", "tensor"}


@contextmanager
def fake_cuda(capability=(9, 0), memory=2**33):
    """Give this thread, and those that start meanwhile, the fake device. Plain attention stands in for the kernel."""
    device, run = _Device(memory), threading.Thread.run

    def run_with_device(thread):
        with _Rules(device):
            run(thread)

    properties = SimpleNamespace(memory_clock_rate=2.6e6, memory_bus_width=5120)
    with ExitStack() as stack:
        cuda = patch.multiple(
            torch.cuda,
            CUDAGraph=_Graph,
            Stream=_Stream,
            current_device=lambda: 0,
            current_stream=_Stream,
            device=nullcontext,
            device_count=lambda: 1,
            device_of=nullcontext,
            empty_cache=device.empty_cache,
            get_device_capability=lambda device=None: capability,
            get_device_name=lambda *_: "a fake GPU",
            get_device_properties=lambda *_: properties,
            graph=device.capturing,
            graph_pool_handle=object,
            is_current_stream_capturing=lambda: getattr(device.thread, "graph", None) is not None,
            mem_get_info=lambda *_: (device.memory - device.reserved, device.memory),
            memory_allocated=lambda *_: device.allocated,
            memory_reserved=lambda *_: device.reserved,
            set_sync_debug_mode=lambda mode: setattr(device, "forbids_waits", mode == "error"),
            stream=nullcontext,
            synchronize=lambda *_: device.wait("synchronize"),
        )
        # For a GPU, newer releases of transformers download compiled kernels.
        stack.enter_context(patch.dict(os.environ, USE_HUB_KERNELS="NO"))
        for context in (cuda, stand_in(), patch.object(threading.Thread, "run", run_with_device), _Rules(device)):
            stack.enter_context(context)
        yield device


class _Device:
    def __init__(self, memory):
        self.memory = memory
        self.allocated = self.reserved = self.captures = self.waits = 0
        self.forbids_waits = False
        #: Its attribute `graph` is the graph that the thread is capturing.
        self.thread = threading.local()

    def adopt(self, tensor):
        storage = _storage_of(tensor)
        if not _is_on_device(tensor):
            if self.allocated + storage.nbytes() > self.memory:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            storage.is_on_device = True
            self._allocate(storage.nbytes())
            weakref.finalize(storage, self._allocate, -storage.nbytes())

    def _allocate(self, size):
        self.allocated += size
        self.reserved = max(self.reserved, self.allocated)

    def empty_cache(self):
        self.reserved = self.allocated

    def wait(self, name):
        self.waits += 1
        if self.forbids_waits or getattr(self.thread, "graph", None):
            raise RuntimeError(f"{name} waits for the device")

    def copy_from_host(self, name, non_blocking=False):
        if getattr(self.thread, "graph", None):
            raise RuntimeError(f"{name} copies from the host during a capture")
        if not non_blocking:
            self.wait(name)

    @contextmanager
    def capturing(self, graph, *, stream, **_):
        self.captures += 1
        self.thread.graph, graph.stream = graph, stream
        # A real graph holds no tensors, but only its share of a pool.
        allocated, memory, self.memory = self.allocated, self.memory, float("inf")
        reserved = self.reserved
        try:
            yield
        finally:
            self.thread.graph, self.memory = None, memory
            held, self.allocated, self.reserved = self.allocated - allocated, allocated, reserved
            weakref.finalize(graph, self._forget, held)
            weakref.finalize(graph, setattr, stream, "has_workspace", False)

    def _forget(self, held):
        self.allocated += held


class _Stream:
    has_workspace = True

    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        pass


class _Graph:
    def __init__(self):
        self.operations = []

    def replay(self):
        if not self.stream.has_workspace:
            raise RuntimeError("an illegal memory access was encountered")
        with torch._C.DisableTorchFunction():
            for function, arguments, options, results in self.operations:
                for result, fresh in zip(results, _tensors(function(*arguments, **options)), strict=True):
                    if fresh.untyped_storage() is not result.untyped_storage():
                        result.copy_(fresh)


class _Rules(TorchFunctionMode):
    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        if name == "__get__" and function.__self__.__name__ in _PROPERTIES and _is_on_device(arguments[0]):
            return _PROPERTIES[function.__self__.__name__]
        if name in _NEUTRAL:
            return function(*arguments, **options)
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *arguments, **options)

        tensors = _tensors([arguments, list(options.values())])
        is_on_device = any(map(_is_on_device, tensors))
        if options.get("device") is not None:
            is_on_device, options["device"] = _split_device(options["device"])
        elif is_on_device:
            self._check(name, arguments, options, tensors)
            is_on_device = name != "copy_" or _is_on_device(arguments[0])
        if not is_on_device:
            return function(*arguments, **options)
        if name in _FROM_HOST_DATA and not (isinstance(arguments[-1], torch.Tensor) and _is_on_device(arguments[-1])):
            self._device.copy_from_host(name)
        return self._run(_count_integers if name == "histc" else function, arguments, options)

    def _run(self, function, arguments, options):
        result = function(*arguments, **options)
        results = _tensors(result)
        for tensor in results:
            self._device.adopt(tensor)
        if graph := getattr(self._device.thread, "graph", None):
            graph.operations.append((function, arguments, options, results))
        return result

    def _check(self, name, arguments, options, tensors):
        """Apply the rules to an operation that has a tensor on the device."""
        if name == "numpy":
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in _WAITS or (name == "where" and len(arguments) == 1):
            self._device.wait(name)
        # A single number on the host counts as a Python number.
        on_host = [tensor for tensor in tensors if tensor.dim() and not _is_on_device(tensor)]
        if name in ("__getitem__", "__setitem__") and _is_on_device(arguments[0]):
            indexes = arguments[1] if isinstance(arguments[1], tuple) else [arguments[1]]
            if on_host or any(isinstance(index, list | range) for index in indexes):
                self._device.copy_from_host(name)
            if any(index.dtype == torch.bool or not index.dim() for index in _tensors(indexes)):
                self._device.wait(name)
        elif name == "copy_" and on_host:
            if _is_on_device(arguments[0]):
                self._device.copy_from_host(name, options.get("non_blocking"))
            else:
                self._device.wait(name)
        elif on_host:
            raise RuntimeError(f"{name} expected all tensors to be on the same device, but found cuda:0 and cpu")

    def _move(self, name, tensor, *arguments, copy=False, **options):
        was_on_device = _is_on_device(tensor)
        device, dtype, non_blocking = name, None, False
        if name == "to":
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(*arguments, **options)
            if any(map(_is_on_device, _tensors(arguments))):
                device = CUDA
        is_on_device, device = (was_on_device, None) if device is None else _split_device(device)
        if is_on_device and not was_on_device:
            self._device.copy_from_host(name, non_blocking)
        elif was_on_device and not is_on_device:
            self._device.wait(name)
        options = {"device": device, "dtype": dtype, "copy": copy or is_on_device != was_on_device}
        return self._run(torch.Tensor.to, [tensor], options) if is_on_device else tensor.to(**options)


def _split_device(name):
    """Whether a device is the fake one, and where its tensors really lie."""
    is_fake = isinstance(name, int) or torch.device(name).type == "cuda"
    return is_fake, "cpu" if is_fake else name


def _is_on_device(tensor):
    return hasattr(_storage_of(tensor), "is_on_device")


def _storage_of(tensor):
    """Inside `vmap`, which builds Gemma's masks for images, a tensor only wraps the one that has the storage."""
    return torch.func.debug_unwrap(tensor).untyped_storage()


def _tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in _tensors(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def _count_integers(numbers, **options):
    """Only CUDA's `histc` takes integers."""
    return torch.histc(numbers.float(), **options).to(numbers.dtype)
