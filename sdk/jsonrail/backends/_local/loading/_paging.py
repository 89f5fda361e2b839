"""Sizes the paged cache for a GPU, and checks torch's paged attention on that GPU before any request depends on it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from jsonrail._types._errors import OutOfMemory
from jsonrail.backends._local._failures import is_out_of_memory, summary
from jsonrail.backends._local.runners._attention import LayerAttention, layout_of
from jsonrail.backends._local.runners._experts import experts_wait_for_device
from jsonrail.backends._local.runners._graphs import Graphs, agree, cuda_capture
from jsonrail.backends._local.runners._llama import LeanLlama
from jsonrail.backends._local.runners._paged import Paged, paged_attention
from jsonrail.backends._local.runners._pages import PAGE, pages_for
from jsonrail.backends._local.runners._runner import Feed

_logger = logging.getLogger("jsonrail")
# The key-value cache may take this share of the free memory. The rest is for activations, logits and graphs.
_CACHE_SHARE = 0.8
#: The sample of `check_paging` should be this long, so that it crosses the edge of a page.
TRIAL_LENGTH = PAGE + 16


def paged_runner(
    model: Any, lean: LeanLlama | None, sample: list[int], expected: Tensor, *, slots: int, context: int
) -> Paged | None:
    """A runner with as many pages as its slots can use and the GPU can spare, if the model passes the trial."""
    if not pages_correctly(model, sample, expected):
        return None
    torch.cuda.empty_cache()
    free_bytes, _ = torch.cuda.mem_get_info(model.device)
    pages = min(slots * pages_for(context), pages_that_fit(layout_of(model), context, model.dtype, free_bytes))
    _logger.info("The key-value cache holds %s tokens, which all requests share.", f"{pages * PAGE:,}")
    if experts_wait_for_device(model):
        _logger.warning("%s runs without CUDA graphs: this GPU has no grouped kernel for it.", type(model).__name__)
        return Paged(model, slots, context, pages, graphs=None)
    return Paged(model, slots, context, pages, Graphs(model.device, cuda_capture(model.device)))


def pages_that_fit(layout: Sequence[LayerAttention], context: int, dtype: torch.dtype, free_bytes: int) -> int:
    """How many pages the cache can have. They must hold at least one request that fills the context."""
    page_bytes = PAGE * dtype.itemsize * sum(layer.kv_heads * (layer.key_size + layer.value_size) for layer in layout)
    # The runner adds one page for padding.
    pages = int(free_bytes * _CACHE_SHARE) // page_bytes - 1
    if pages < pages_for(context):
        needed = pages_for(context) * page_bytes / _CACHE_SHARE
        raise OutOfMemory(
            f"A context of {context:,} tokens needs {needed / 2**30:.1f} GiB, and {free_bytes / 2**30:.1f} are free.",
            hint="Pass a lower context, or use a smaller model.",
        )
    return pages


def pages_correctly(model: Any, sample: list[int], expected: Tensor) -> bool:
    """Whether torch's paged attention serves this model on its device. If not, a warning says why."""
    try:
        check_paging(model, sample, expected)
    except Exception as error:  # The kernel is missing from some builds of torch, and refuses some cards and dtypes.
        if is_out_of_memory(error):
            raise
        name = type(model).__name__
        _logger.warning("%s runs without paged attention and CUDA graphs, so more slowly: %s", name, summary(error))
        return False
    return True


def check_paging(model: Any, sample: list[int], expected: Tensor) -> None:
    """Raise unless paged passes give `expected`, the logits of a plain pass over `sample`.

    The passes are of the three kinds that the kernel treats differently: prompts, single tokens, and a mix.
    """
    end = len(sample)
    runner = Paged(model, slots=2, context=end, pages=2 * pages_for(end), graphs=None)
    passes = [
        [Feed(0, 0, sample[:3], [2]), Feed(1, 0, sample[:-2], [end - 3])],
        [Feed(1, end - 2, sample[-2:-1], [0]), Feed(0, 3, sample[3:4], [0])],
        [Feed(0, 4, sample[4:], [0, end - 5]), Feed(1, end - 1, sample[-1:], [0])],
    ]
    for feeds in passes:
        positions = [feed.start + index for feed in feeds for index in feed.wanted]
        if not agree(runner.forward(feeds), expected[positions]):
            raise NotImplementedError("its paged logits differ from a plain pass")
    for attention in set(layout_of(model)):
        if attention.window is not None:
            _check_window(attention._replace(window=3), model.dtype, model.device)


def _check_window(attention: LayerAttention, dtype: torch.dtype, device: torch.device) -> None:
    """A real window is longer than the sample, so the kernel is also tried with a short one, on random numbers."""
    generator = torch.Generator().manual_seed(0)

    def random(heads: int, size: int) -> Tensor:
        return torch.randn(PAGE, heads, size, generator=generator).to(device, dtype)

    def integers(numbers: list[Any]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.int32, device=device)

    queries = random(attention.heads, attention.key_size)[-1:]
    keys, values = random(attention.kv_heads, attention.key_size), random(attention.kv_heads, attention.value_size)
    output = paged_attention(
        queries,
        keys[None],
        values[None],
        attention,
        query_starts=integers([0, 1]),
        longest_feed=1,
        key_lengths=integers([PAGE]),
        pages=integers([[0]]),
    )
    first = attention.first_visible(PAGE - 1)
    queries, keys, values = (tensor.transpose(0, 1) for tensor in (queries, keys[first:], values[first:]))
    expected = scaled_dot_product_attention(queries, keys, values, scale=attention.scale, enable_gqa=True)
    if not agree(output.flatten(), expected.flatten()):
        raise NotImplementedError("torch's paged attention does not keep to a sliding window")
