"""Translates the exceptions of torch and transformers into jsonrail's errors, and frees what they leave behind."""

from __future__ import annotations

import gc
import traceback

import torch

from jsonrail._types._errors import OutOfMemory, ServerError
from jsonrail_schema import JsonrailError


def summary(error: BaseException) -> str:
    """The first line of a library's message."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    # Only CUDA's allocator has an exception of its own.
    signs = ("allocate memory", "not enough memory", "out of memory", "bad_alloc")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


def translated(error: Exception) -> JsonrailError:
    """The error to report for an exception. Raise it outside the `except` block, or it keeps the exception alive."""
    if isinstance(error, JsonrailError):
        return error
    if is_out_of_memory(error):
        # The cause is not chained, because its traceback would keep alive the very tensors that have to go.
        return OutOfMemory(
            f"The local engine ran out of memory: {summary(error)}",
            hint="Use a smaller model, a shorter prompt, or a lower max_batch or context.",
        )
    failure = ServerError(
        f"The local engine failed: {type(error).__name__}: {summary(error)}",
        hint="Check that transformers can run this model.",
    )
    failure.__cause__ = error
    return failure


def clear_locals(error: BaseException | None) -> None:
    """Drop the variables of the frames in an error's tracebacks, which may hold a whole model. The text stays."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__


def free_unused_memory() -> None:
    """Collect the tensors that nothing refers to, and hand their memory from torch's cache back to the device."""
    gc.collect()
    torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()
