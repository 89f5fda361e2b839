"""torch has its paged attention only for CUDA. This gives the operator a plain kernel for the CPU.

The kernel follows FlashAttention's contract, and asserts what FlashAttention demands of its arguments.
"""

import inspect
from contextlib import contextmanager

import pytest
import torch


def _has_paging():
    varlen = pytest.importorskip("torch.nn.attention.varlen")
    return "num_splits" in inspect.signature(varlen.varlen_attn).parameters


def skip_without_paging():
    if not _has_paging():
        pytest.skip("this release of torch has no paged attention")


@contextmanager
def flash_on_cpu(kernel=None):
    skip_without_paging()
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", kernel or paged_kernel, "CPU")
        yield


def paged_kernel(queries, keys, values, starts, key_starts, max_q, max_k, *_, **options):
    lengths, pages = options["seqused_k"], options["block_table"]
    assert starts.dtype == key_starts.dtype == lengths.dtype == pages.dtype == torch.int32
    assert len(starts) == len(key_starts) == len(lengths) + 1 == len(pages) + 1
    assert keys.shape == values.shape, "keys and values must have the same size"
    assert keys.shape[1] % 256 == 0
    assert starts.diff().max() <= max_q
    assert lengths.max() <= max_k
    assert max_q > 1 or len(queries) == len(lengths)
    assert options["window_size_right"] == 0

    output = torch.full_like(queries, torch.nan)
    group = queries.shape[1] // keys.shape[2]
    for row, length in enumerate(lengths.tolist()):
        start, end = starts[row : row + 2].tolist()
        own_keys, own_values = (
            pool[pages[row].long()].flatten(0, 1)[:length].repeat_interleave(group, dim=1) for pool in (keys, values)
        )
        # The queries are the last tokens of their sequence.
        distance = torch.arange(length - (end - start), length)[:, None] - torch.arange(length)
        hidden = distance < 0
        if options["window_size_left"] >= 0:
            hidden |= distance > options["window_size_left"]
        scores = torch.einsum("qhd,khd->hqk", queries[start:end], own_keys) * options["scale"]
        weights = scores.masked_fill(hidden, -torch.inf).softmax(dim=-1)
        output[start:end] = torch.einsum("hqk,khd->qhd", weights, own_values)
    return output, *(torch.empty(0) for _ in range(4))
