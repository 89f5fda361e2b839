"""Three ways to do without a GPU: interpret the attention kernel, only compile it, or replace it."""

import sys
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch

#: Only Linux has Triton, so this module is imported only where the real kernel is wanted.
KERNEL = "jsonrail.backends._local.runners._kernel"


def plain_attention(queries, keys, values, attention, *, query_starts, key_lengths, pages):
    """What `paged_attention` must return, computed for one feed at a time with the whole matrix of scores."""
    outputs = []
    for count, length, row in zip(query_starts.diff().tolist(), key_lengths.tolist(), pages, strict=True):
        own_queries, queries = queries[:count].float(), queries[count:]
        positions = torch.arange(length, device=keys.device)
        own_keys, own_values = (
            pool[row[positions // keys.shape[1]], positions % keys.shape[1]].repeat_interleave(attention.group, dim=1)
            for pool in (keys, values)
        )
        scores = torch.einsum("qhd,khd->hqk", own_queries, own_keys.float()) * attention.scale
        if attention.softcap:
            scores = attention.softcap * torch.tanh(scores / attention.softcap)
        distance = positions[length - count :, None] - positions
        hidden = (distance < 0) & attention.causal | (distance >= (attention.window or length))
        scores = scores.masked_fill(hidden, -torch.inf)
        if attention.sinks is not None:
            scores = torch.cat([scores, attention.sinks.float().view(-1, 1, 1).expand(-1, count, 1)], dim=-1)
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(dim=-1)[..., :length], own_values.float()))
    assert not len(queries), "every token must belong to a feed"
    return torch.cat(outputs).to(keys.dtype)


@contextmanager
def stand_in(function=plain_attention):
    """Use `function` for the kernel. A fake CUDA device sees it as one operation, as a real one sees a launch."""

    def launch(queries, *arguments, **options):
        if torch.overrides.has_torch_function([queries]):
            return torch.overrides.handle_torch_function(launch, [queries], queries, *arguments, **options)
        return function(queries, *arguments, **options)

    with pytest.MonkeyPatch.context() as patches:
        patches.setitem(sys.modules, KERNEL, SimpleNamespace(paged_attention=launch))
        yield


@contextmanager
def interpreted():
    """Run kernels in Triton's interpreter. Its own switch, TRITON_INTERPRET, works only before Triton is imported."""
    import triton.language as tl
    from triton.runtime.jit import JITFunction

    with ExitStack() as stack:
        # The interpreter replaces parts of the language, and does not put them all back.
        for part in (tl, tl.core, tl.math, tl.tensor, tl.dtype, tl.core.tensor_descriptor_base):
            stack.callback(_restore, part, dict(vars(part)))
        stack.enter_context(
            patch.multiple(
                JITFunction,
                run=lambda self, *arguments, **options: _interpreter(self.fn).run(*arguments, **options),
                __call__=lambda self, *arguments, **options: _interpreter(self.fn)(*arguments, **options),
            )
        )
        yield


@cache
def _interpreter(function):
    from triton.runtime.interpreter import InterpretedFunction

    return InterpretedFunction(function)


def _restore(part, members):
    for name, member in list(vars(part).items()):
        if name not in members:
            delattr(part, name)
        elif member is not members[name]:
            setattr(part, name, members[name])


@contextmanager
def compiled_for(capability):
    """Compile each kernel that is launched for such a GPU, and run nothing. Gives a list that gets the kernels."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver
    from triton.runtime.jit import JITFunction

    kernels, run = [], JITFunction.run
    gpu = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",
        get_current_stream=lambda device: None,
        get_current_target=lambda: GPUTarget("cuda", capability, warp_size=32),
    )

    def only_compile(self, *arguments, **options):
        kernels.append(run(self, *arguments, **options | {"warmup": True}))

    with patch.object(driver, "_active", gpu), patch.object(JITFunction, "run", only_compile):
        yield kernels
