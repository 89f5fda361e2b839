"""Attention over a paged key-value cache, as a Triton kernel. Importing this module needs Triton.

The queries of all feeds lie in one row, and each feed's queries are the last tokens of its keys. A *program* of the
kernel takes one *block* of a feed's queries, with all the query heads that share one key head, so that those heads read
each key once. It walks over the keys in *tiles*, and keeps a running softmax as FlashAttention does.

A pass of few tokens has too few blocks to keep a GPU busy. There the keys of each block are *split* among several
programs, and a second, small kernel merges their results.

The number of programs depends only on the sizes of the tensors, and never on their values. So a CUDA graph can replay
a launch for feeds of any lengths.
"""

# Triton compiles the kernels from their source. It reads an annotation as an instruction, and has no types for mypy.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators, allow-untyped-calls

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from jsonrail.backends._local.runners._attention import LayerAttention

# In a pass of up to this many tokens, blocks are small and their keys are split.
_FEW_TOKENS = 64
# Keys are split until there are about this many programs, which is several for each multiprocessor of a large GPU.
_PROGRAMS = 1024
_MAX_SPLITS = 16
# Triton multiplies no matrix with a shorter side.
_MIN_SIDE = 16
_MAX_SIDE = 64
# The queries of a block, and the keys of a tile, each take at most this much. More would overflow a small GPU's shared
# memory.
_TILE_BYTES = 16384
_NO_LIMIT = 2**30


def paged_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    attention: LayerAttention,
    *,
    query_starts: Tensor,
    key_lengths: Tensor,
    pages: Tensor,
) -> Tensor:
    """Attend from each feed's queries to its keys, and return `[tokens, heads, value size]`.

    Args:
        queries: `[tokens, heads, key size]`. Every token belongs to a feed.
        keys: `[pages, positions in a page, kv heads, key size]`. Each page is contiguous, and so is each of `values`.
        query_starts: Where each feed starts in the row, and where the last one ends. A feed may be empty.
        key_lengths: How many keys each feed has, including those of its own tokens.
        pages: The pages that hold each feed's keys, in rows of equal length.
    """
    tokens, feeds = len(queries), len(key_lengths)
    key_width, value_width = _side(attention.key_size), _side(attention.value_size)
    tile_side = min(_side(_TILE_BYTES // (max(key_width, value_width) * queries.itemsize)), _MAX_SIDE)
    is_split = tokens <= _FEW_TOKENS
    block_rows = max(_MIN_SIDE if is_split else tile_side, _side(attention.group))
    # Each feed may end in a block that is partly empty.
    blocks = tokens // (block_rows // attention.group) + feeds
    splits = min(triton.cdiv(_PROGRAMS, blocks * attention.kv_heads), _MAX_SPLITS) if is_split else 1

    output = queries.new_empty(tokens, attention.heads, attention.value_size)
    parts = output.new_empty(*output.shape[:2], splits, attention.value_size, dtype=torch.float32) if is_split else None
    log_totals = output.new_empty(*output.shape[:2], splits, dtype=torch.float32) if is_split else None
    # Triton launches on the thread's current device, wherever the tensors are.
    with torch.cuda.device_of(queries):
        _attend[blocks, attention.kv_heads, splits](
            queries,
            keys,
            values,
            attention.sinks,
            parts if is_split else output,
            log_totals,
            query_starts,
            key_lengths,
            pages,
            feeds,
            pages.stride(0),
            *queries.stride(),
            keys.stride(0),
            values.stride(0),
            float(attention.scale),
            attention.window or _NO_LIMIT,
            0 if attention.causal else _NO_LIMIT,
            SOFTCAP=attention.softcap,
            KV_HEADS=attention.kv_heads,
            GROUP=attention.group,
            KEY_SIZE=attention.key_size,
            VALUE_SIZE=attention.value_size,
            KEY_WIDTH=key_width,
            VALUE_WIDTH=value_width,
            PAGE=keys.shape[1],
            BLOCK_ROWS=block_rows,
            TILE=min(tile_side, keys.shape[1]),
            enable_fp_fusion=True,
        )
        if is_split:
            _merge[(tokens * attention.heads,)](
                parts, log_totals, output, splits, attention.value_size, value_width, _MAX_SPLITS, enable_fp_fusion=True
            )
    return output


def _side(size: int) -> int:
    """The side of a matrix that holds `size` numbers. Triton takes only powers of two."""
    return max(1 << (size - 1).bit_length(), _MIN_SIDE)


# Triton would compile the kernel again whenever one of these arguments became 1 or a multiple of 16.
@triton.jit(do_not_specialize=["query_starts", "key_lengths", "pages", "feeds", "pages_in_row", "window", "ahead"])
def _attend(
    queries,
    keys,
    values,
    sinks,
    output,
    log_totals,
    query_starts,
    key_lengths,
    pages,
    feeds,
    pages_in_row,
    query_token_stride,
    query_head_stride,
    query_column_stride,
    key_page_stride,
    value_page_stride,
    scale,
    window,
    ahead,
    SOFTCAP: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    KEY_SIZE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    KEY_WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    TILE: tl.constexpr,
):
    block, kv_head, split, splits = tl.program_id(0), tl.program_id(1), tl.program_id(2), tl.num_programs(2)
    BLOCK_TOKENS: tl.constexpr = BLOCK_ROWS // GROUP

    # Find the block's feed. Feed number n has the blocks from `its start // BLOCK_TOKENS + n` on, which are enough.
    feed = -1
    for first_candidate in range(0, feeds, 64):
        candidates = first_candidate + tl.arange(0, 64)
        starts = tl.load(query_starts + candidates, mask=candidates < feeds, other=0).to(tl.int32)
        feed += tl.sum(((starts // BLOCK_TOKENS + candidates <= block) & (candidates < feeds)).to(tl.int32))
    feed_start = tl.load(query_starts + feed).to(tl.int32)
    feed_end = tl.load(query_starts + feed + 1).to(tl.int32)
    block_start = feed_start + (block - feed_start // BLOCK_TOKENS - feed) * BLOCK_TOKENS
    block_end = tl.minimum(block_start + BLOCK_TOKENS, feed_end)
    if block_start >= feed_end:
        return

    # Each row of the block is one query head of one token.
    rows, key_columns, value_columns = tl.arange(0, BLOCK_ROWS), tl.arange(0, KEY_WIDTH), tl.arange(0, VALUE_WIDTH)
    token, head = block_start + rows // GROUP, kv_head * GROUP + rows % GROUP
    is_query, is_key_column, is_value_column = token < block_end, key_columns < KEY_SIZE, value_columns < VALUE_SIZE
    query_rows = queries + token.to(tl.int64) * query_token_stride + head * query_head_stride
    block_queries = tl.load(
        query_rows[:, None] + key_columns[None, :] * query_column_stride,
        mask=is_query[:, None] & is_key_column[None, :],
        other=0.0,
    )

    # A query sees `window` keys up to its own, and `ahead` more after it. Take this split's share of the keys that the
    # block sees. Tiles start at multiples of their size, so that none crosses the edge of a page.
    token_to_position = tl.load(key_lengths + feed).to(tl.int32) - feed_end
    first_key = tl.maximum(block_start + token_to_position + 1 - window, 0) // TILE * TILE
    end_key = tl.minimum(block_end + ahead, feed_end) + token_to_position
    share = tl.cdiv(end_key - first_key, splits * TILE) * TILE
    first_key += split * share
    end_key = tl.minimum(end_key, first_key + share)

    # For each row, keep the highest score so far, the total of exp(score - highest), and the values in those weights.
    # The highest score starts finite, because a row may see none of this split's keys.
    highest = tl.full([BLOCK_ROWS], -1e30, tl.float32)
    total = tl.zeros([BLOCK_ROWS], tl.float32)
    weighted = tl.zeros([BLOCK_ROWS, VALUE_WIDTH], tl.float32)
    if sinks is not None:
        highest = tl.where(split == 0, tl.load(sinks + head).to(tl.float32), highest)
        total += (split == 0).to(tl.float32)

    for tile_start in range(first_key, end_key, TILE):
        key_positions = tile_start + tl.arange(0, TILE)
        is_key = key_positions < end_key
        page = tl.load(pages + feed * pages_in_row + tile_start // PAGE).to(tl.int64)
        in_page = (tile_start % PAGE + tl.arange(0, TILE)) * KV_HEADS + kv_head
        tile_keys = tl.load(
            keys + page * key_page_stride + in_page[None, :] * KEY_SIZE + key_columns[:, None],
            mask=is_key[None, :] & is_key_column[:, None],
            other=0.0,
        )
        tile_values = tl.load(
            values + page * value_page_stride + in_page[:, None] * VALUE_SIZE + value_columns[None, :],
            mask=is_key[:, None] & is_value_column[None, :],
            other=0.0,
        )

        # "ieee" keeps float32 from being rounded to 19 bits. It does not affect 16-bit numbers.
        scores = tl.dot(block_queries, tile_keys, input_precision="ieee") * scale
        if SOFTCAP is not None:
            scores = SOFTCAP * (2 * tl.sigmoid(2 * scores / SOFTCAP) - 1)  # This is SOFTCAP * tanh(scores / SOFTCAP).
        distance = (token + token_to_position)[:, None] - key_positions[None, :]
        scores = tl.where(is_key[None, :] & (distance >= -ahead) & (distance < window), scores, float("-inf"))

        new_highest = tl.maximum(highest, tl.max(scores, axis=1))
        weights, decay = tl.exp(scores - new_highest[:, None]), tl.exp(highest - new_highest)
        total = total * decay + tl.sum(weights, axis=1)
        weighted = weighted * decay[:, None]
        weighted += tl.dot(weights.to(tile_values.dtype), tile_values, input_precision="ieee")
        highest = new_highest

    total = tl.maximum(total, 1e-30)
    output_rows = (token.to(tl.int64) * (KV_HEADS * GROUP) + head) * splits + split
    tl.store(
        output + output_rows[:, None] * VALUE_SIZE + value_columns[None, :],
        weighted / total[:, None],
        mask=is_query[:, None] & is_value_column[None, :],
    )
    if log_totals is not None:
        tl.store(log_totals + output_rows, highest + tl.log(total), mask=is_query)


@triton.jit(do_not_specialize=["splits"])
def _merge(
    parts, log_totals, output, splits, VALUE_SIZE: tl.constexpr, VALUE_WIDTH: tl.constexpr, MAX_SPLITS: tl.constexpr
):
    """Average the parts of one head of one token. Each weighs as much as its keys do in the whole softmax."""
    row, split, columns = tl.program_id(0), tl.arange(0, MAX_SPLITS), tl.arange(0, VALUE_WIDTH)
    part_rows, is_part, is_column = row * splits + split, split < splits, columns < VALUE_SIZE
    log_weights = tl.load(log_totals + part_rows, mask=is_part, other=float("-inf"))
    weights = tl.exp(log_weights - tl.max(log_weights))
    own_parts = tl.load(
        parts + part_rows[:, None] * VALUE_SIZE + columns[None, :],
        mask=is_part[:, None] & is_column[None, :],
        other=0.0,
    )
    merged = tl.sum(own_parts * weights[:, None], axis=0) / tl.sum(weights)
    tl.store(output + row * VALUE_SIZE + columns, merged, mask=is_column)
