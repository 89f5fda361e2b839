"""Checks paged attention on the GPU before any request depends on it, sizes the cache, and captures the graphs."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from jsonrail._types._errors import OutOfMemory
from jsonrail.backends._local._failures import is_out_of_memory, summary
from jsonrail.backends._local.decoding._sampling import pick_tokens
from jsonrail.backends._local.decoding._step import PickRequest
from jsonrail.backends._local.decoding._vocabulary import mask_size
from jsonrail.backends._local.runners._attention import LayerAttention, layout_of
from jsonrail.backends._local.runners._experts import experts_wait_for_device
from jsonrail.backends._local.runners._graphs import CudaCapture, agree
from jsonrail.backends._local.runners._llama import LeanLlama
from jsonrail.backends._local.runners._paged import Paged, page_size
from jsonrail.backends._local.runners._pages import PAGE, pages_for
from jsonrail.backends._local.runners._runner import MAX_DRAFT, MAX_PICKS, Feed

_logger = logging.getLogger("jsonrail")
# The key-value cache may take this share of the memory that a step leaves free. The rest allows for fragmentation.
_CACHE_SHARE = 0.9
#: The sample of the trial should be this long, so that it crosses the edge of a page.
TRIAL_LENGTH = PAGE + 16


def paged_runner(
    model: Any, lean: LeanLlama | None, sample: list[int], expected: Tensor, *, slots: int, context: int
) -> Paged | None:
    """A runner with as many pages as its slots can use and the GPU can spare, if the model passes the trial."""
    if not pages_correctly(model, lean, sample, expected):
        return None
    reserve = _working_memory(model, lean, slots, sample[0])
    torch.cuda.empty_cache()
    free_bytes, _ = torch.cuda.mem_get_info(model.device)
    pages = pages_that_fit(layout_of(model), context, model.dtype, free_bytes=free_bytes, reserve=reserve)
    pages = min(pages, slots * pages_for(context))
    _logger.info("The key-value cache holds %s tokens, which all requests share.", f"{pages * PAGE:,}")
    runner = Paged(model, slots, context, pages, lean)
    if experts_wait_for_device(model):
        _logger.warning("%s runs without CUDA graphs: this GPU has no grouped kernel for it.", type(model).__name__)
    else:
        runner.capture_graphs(CudaCapture(model.device))
    return runner


def pages_correctly(model: Any, lean: LeanLlama | None, sample: list[int], expected: Tensor) -> bool:
    """Whether paged passes give `expected`, the logits of a plain pass over `sample`. If not, a warning says why."""
    end = len(sample)
    # The kernel treats prompts and single tokens differently.
    passes = [
        [Feed(0, 0, sample[:3], [2]), Feed(1, 0, sample[:-2], [end - 3])],
        [Feed(1, end - 2, sample[-2:-1], [0]), Feed(0, 3, sample[3:4], [0])],
        [Feed(0, 4, sample[4:], [0, end - 5]), Feed(1, end - 1, sample[-1:], [0])],
    ]
    try:
        runner = Paged(model, slots=2, context=end, pages=2 * pages_for(end), lean=lean)
        for feeds in passes:
            positions = [feed.start + index for feed in feeds for index in feed.wanted]
            if not agree(runner.forward(feeds), expected[positions]):
                raise NotImplementedError("its paged logits differ from a plain pass")
    except Exception as error:  # Triton may be missing, lack a C compiler, or refuse the card.
        if is_out_of_memory(error):
            raise
        name = type(model).__name__
        _logger.warning("%s runs without paged attention and CUDA graphs, so more slowly: %s", name, summary(error))
        return False
    return True


def _working_memory(model: Any, lean: LeanLlama | None, slots: int, token: int) -> int:
    """The bytes that steps need beside the weights and the cache, as a rehearsal of the largest step shows."""
    # Only the numbers of tokens and picks matter, so every feed is the same token in the same place.
    runner = Paged(model, slots=1, context=1, pages=1, lean=lean)
    tokens, picks = runner.chunk + slots * MAX_DRAFT, slots * MAX_PICKS
    feeds = [Feed(0, 0, [token], [0])] * picks + [Feed(0, 0, [token], [])] * (tokens - picks)
    # torch keeps the memory that it has once needed, so what it holds afterwards is the peak.
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved(model.device)
    logits = runner.forward(feeds)
    for_pass = torch.cuda.memory_reserved(model.device) - before
    mask = b"\xff" * mask_size(logits.shape[1])
    pick_tokens(logits, [PickRequest(mask, temperature=1.0, top_p=0.9, draw=0.5, logprobs=True)] * picks)
    for_step = torch.cuda.memory_reserved(model.device) - before
    # The graphs have a pool of their own, which holds at most what an eager pass does.
    return for_step + for_pass


def pages_that_fit(
    layout: Sequence[LayerAttention], context: int, dtype: torch.dtype, *, free_bytes: int, reserve: int
) -> int:
    """How many pages the cache can have beside `reserve` bytes. They must hold one request that fills the context."""
    page_bytes = page_size(layout) * dtype.itemsize
    # The runner adds one page for padding.
    pages = int((free_bytes - reserve) * _CACHE_SHARE) // page_bytes - 1
    if pages < pages_for(context):
        for_cache = (pages_for(context) + 1) * page_bytes / _CACHE_SHARE
        raise OutOfMemory(
            f"A context of {context:,} tokens needs {for_cache / 2**30:.1f} GiB and a step of a full batch "
            f"{reserve / 2**30:.1f}, but {free_bytes / 2**30:.1f} are free.",
            hint="Pass a lower context or max_batch, or use a smaller model.",
        )
    return pages
