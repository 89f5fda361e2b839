"""Divides a step into passes, so that a feed with an image has one to itself.

After its last image a request is plain text, which is batched with all the others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from jsonrail.backends._local.runners._images import unsupported
from jsonrail.backends._local.runners._runner import Feed, Runner
from jsonrail.backends._local.runners._serial import Serial


def run_feeds(runner: Runner, feeds: Sequence[Feed]) -> Tensor:
    """Like `runner.forward`, for feeds that may have images."""
    if not any(feed.has_image for feed in feeds):
        return runner.forward(feeds)
    if isinstance(runner, Serial):
        if feeds[0].images and feeds[0].images.blocks:
            raise unsupported("attends both ways in an image, and runs one request at a time")
        # It may compute a sequence again from its start, so it places the images itself.
        return runner.forward(feeds)
    logits: dict[int, Tensor] = {}
    if texts := [feed for feed in feeds if not feed.has_image]:
        by_feed = runner.forward(texts).split_with_sizes([len(feed.wanted) for feed in texts])
        logits.update(zip((feed.slot for feed in texts), by_feed, strict=True))
    for feed in feeds:
        if feed.has_image:
            logits[feed.slot] = torch.cat(list(_run_in_pieces(runner, feed)))
    return torch.cat([logits[feed.slot] for feed in feeds])


def _run_in_pieces(runner: Runner, feed: Feed) -> Iterator[Tensor]:
    assert feed.images
    edges = [edge for block in feed.images.blocks for edge in (block.start, block.stop) if feed.start < edge < feed.end]
    for start, end in pairwise([feed.start, *edges, feed.end]):
        first, last = start - feed.start, end - feed.start
        tokens = [max(token, 0) for token in feed.tokens[first:last]]
        wanted = [index - first for index in feed.wanted if first <= index < last]
        with feed.images.placed(start, end):
            logits = runner.forward([feed._replace(start=start, tokens=tokens, wanted=wanted)])
        yield logits
