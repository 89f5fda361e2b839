"""Picks tokens from logits, under each request's logit mask, temperature, top-k and top-p.

On a GPU the masks are applied on the device, and a call waits for it only once, to read the picks.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import isfinite

import torch
from torch import Tensor

from jsonrail.backends._local.decoding._step import Pick, PickRequest
from jsonrail.backends._local.decoding._vocabulary import allows, mask_size

# Below this temperature the division overflows, and sampling is greedy anyway.
_MIN_TEMPERATURE = 1e-5
# Above this one sampling is uniform anyway, and a masked logit divided by infinity would be NaN.
_MAX_TEMPERATURE = 1e5
# The nucleus of top-p sampling nearly always lies within this many tokens.
_USUAL_NUCLEUS = 256
# Sampling needs many times the memory of its rows, and on a GPU the key-value cache has to leave that free.
_SAMPLED_AT_ONCE = 32


def pick_tokens(logits: Tensor, requests: Sequence[PickRequest]) -> list[Pick | None]:
    """Return a pick for each row of `logits`, or `None` where the model's numbers have overflowed."""
    logits = logits.float()
    if not logits.is_cpu:
        return _pick_under_masks(logits, requests)

    # On the CPU it is cheaper to look first, because the mask usually allows the argmax token.
    picks: dict[int, Pick | None] = {}
    values = logits.numpy()  # NumPy's argmax is five times as fast as torch's.
    for row, argmax in enumerate(values.argmax(axis=1).tolist()):
        request = requests[row]
        is_allowed = request.mask is None or allows(request.mask, argmax)
        if is_allowed and _is_greedy(request) and isfinite(values[row, argmax]):
            logprob = float(logits[row].log_softmax(dim=0)[argmax]) if request.logprobs else 0.0
            picks[row] = Pick(argmax, argmax, logprob, logprob)
    other_rows = [row for row in range(len(requests)) if row not in picks]
    if other_rows:
        other_picks = _pick_under_masks(logits[other_rows], [requests[row] for row in other_rows])
        picks.update(zip(other_rows, other_picks, strict=True))
    return [picks[row] for row in range(len(requests))]


def _is_greedy(request: PickRequest) -> bool:
    return request.temperature < _MIN_TEMPERATURE


def _pick_under_masks(logits: Tensor, requests: Sequence[PickRequest]) -> list[Pick | None]:
    masked, argmax = logits, logits.max(dim=1).indices
    tokens = argmax.clone()
    if any(request.mask for request in requests):
        # The clamp keeps an allowed token ahead of the masked ones even if the model gave it minus infinity.
        masked = torch.where(_unpack_masks(requests, logits), logits.clamp(min=-1e30), -torch.inf)
        tokens = masked.max(dim=1).indices
    sampled_rows = [row for row, request in enumerate(requests) if not _is_greedy(request)]
    for first in range(0, len(sampled_rows), _SAMPLED_AT_ONCE):
        rows = sampled_rows[first : first + _SAMPLED_AT_ONCE]
        index = torch.tensor(rows).to(logits.device, non_blocking=True)
        tokens[index] = _sample(masked[index], [requests[row] for row in rows])

    pairs = torch.stack([tokens, argmax], dim=1)
    logprobs = logits.log_softmax(dim=1).gather(1, pairs)
    # Tokens and probabilities leave the device in one copy. float32 holds every token's id exactly.
    results = torch.cat([pairs.float(), logprobs], dim=1).tolist()
    return [
        Pick(int(token), int(argmax), logprob, argmax_logprob) if isfinite(argmax_logprob) else None
        for token, argmax, logprob, argmax_logprob in results
    ]


def _unpack_masks(requests: Sequence[PickRequest], logits: Tensor) -> Tensor:
    """Turn the requests' bit masks into booleans, in the shape of `logits` and on its device."""
    rows, width = logits.shape
    everything = b"\xff" * mask_size(width)
    joined = bytearray().join(request.mask or everything for request in requests)
    packed = torch.frombuffer(joined, dtype=torch.uint8).to(logits.device, non_blocking=True)
    shifts = torch.arange(8, dtype=torch.uint8, device=logits.device)
    bits = (packed.view(rows, -1, 1) >> shifts) & 1
    return bits.view(torch.bool).flatten(1)[:, :width]


def _sample(logits: Tensor, requests: list[PickRequest]) -> Tensor:
    """Sample by inverting each row's cumulative distribution at its draw, so that rows share no random state."""
    settings = [(min(request.temperature, _MAX_TEMPERATURE), request.top_p, request.draw) for request in requests]
    on_device = torch.tensor(settings, dtype=torch.float32).to(logits.device, non_blocking=True)
    temperature, top_p, draw = on_device.chunk(3, dim=1)
    scaled = logits / temperature
    for row, request in enumerate(requests):
        if request.top_k is not None and 0 < request.top_k < scaled.shape[1]:
            lowest_kept = scaled[row].topk(request.top_k).values[-1]
            scaled[row].masked_fill_(scaled[row] < lowest_kept, -torch.inf)
    probabilities = scaled.softmax(dim=1)
    if any(request.top_p < 1 for request in requests):
        probabilities = _keep_nucleus(probabilities, top_p)
    # A parallel cumulative sum can drift across zeros, so tokens without probability are excluded explicitly.
    is_possible = probabilities > 0
    cumulative = probabilities.cumsum(dim=1) * is_possible
    has_reached_draw: Tensor = (cumulative >= draw * cumulative.amax(dim=1, keepdim=True)) & is_possible
    return has_reached_draw.view(torch.uint8).argmax(dim=1)


def _keep_nucleus(probabilities: Tensor, top_p: Tensor) -> Tensor:
    """Set to zero all but the likeliest tokens that together have the probability `top_p`."""
    ranked = _descending(probabilities, top_p)
    last = (ranked.cumsum(dim=1) < top_p).sum(dim=1, keepdim=True).clamp(max=ranked.shape[1] - 1)
    return probabilities * ((probabilities >= ranked.gather(1, last)) | (top_p >= 1))


def _descending(probabilities: Tensor, top_p: Tensor) -> Tensor:
    """The probabilities from the highest down, at least as far as `top_p` reaches."""
    # A full sort is slow on the CPU. A GPU sorts quickly, and would have to be waited for to check the shortcut.
    if probabilities.is_cpu and probabilities.shape[1] > _USUAL_NUCLEUS:
        likeliest = probabilities.topk(_USUAL_NUCLEUS, dim=1).values
        if ((likeliest.sum(dim=1, keepdim=True) >= top_p) | (top_p >= 1)).all():
            return likeliest
    return probabilities.sort(dim=1, descending=True).values
