"""Logits in, tokens out. Masks are applied on the device, and reading the answers is a step's only wait for it."""

from __future__ import annotations

from collections.abc import Sequence
from math import isfinite

import torch
from torch import Tensor

from jsonrail.backends.local._plan import Answer, Ask
from jsonrail.backends.local._vocabulary import allows, mask_size

# Below this, dividing by the temperature overflows, and sampling is greedy anyway.
_COLDEST = 1e-5
# Above this it is uniform anyway, and a masked logit divided by infinity would be no number.
_HOTTEST = 1e5
_LIKELY = 256


def choose(logits: Tensor, asks: Sequence[Ask]) -> list[Answer | None]:
    """One answer for each row of `logits`, or None where the model's numbers have overflowed."""
    logits = logits.float()
    if not logits.is_cpu:
        return _choose_masked(logits, asks)
    # Here a look costs no wait, and most favourites are allowed as they are. NumPy finds them five times as fast.
    values, answers = logits.numpy(), dict[int, Answer | None]()
    for row, (ask, wish) in enumerate(zip(asks, values.argmax(axis=1).tolist(), strict=True)):
        if ask.temperature < _COLDEST and isfinite(values[row, wish]) and (not ask.mask or allows(ask.mask, wish)):
            answers[row] = Answer(wish, wish)
    if rest := [row for row in range(len(asks)) if row not in answers]:
        answers.update(zip(rest, _choose_masked(logits[rest], [asks[row] for row in rest]), strict=True))
    return [answers[row] for row in range(len(asks))]


def logprobs_of(logits: Tensor, rows: list[int], tokens: list[int]) -> list[float]:
    """The log probability of each token in its row of `logits`."""
    values: list[float] = logits[rows].float().log_softmax(dim=1)[range(len(rows)), tokens].tolist()
    return values


def _choose_masked(logits: Tensor, asks: Sequence[Ask]) -> list[Answer | None]:
    device, width = logits.device, logits.shape[1]
    best, wishes = logits.max(dim=1)
    everything = b"\xff" * mask_size(width)
    packed = bytearray().join(ask.mask or everything for ask in asks)
    bits = torch.frombuffer(packed, dtype=torch.uint8).to(device, non_blocking=True).view(len(asks), -1, 1)
    allowed = (bits >> torch.arange(8, dtype=torch.uint8, device=device) & 1).view(torch.bool).flatten(1)[:, :width]
    masked = torch.where(allowed, logits.clamp(min=-1e30), -torch.inf)
    choices = masked.max(dim=1).indices
    if rows := [row for row, ask in enumerate(asks) if ask.temperature >= _COLDEST]:
        index = torch.tensor(rows).to(device, non_blocking=True)
        choices[index] = _sample(masked[index], [asks[row] for row in rows])
    results = torch.stack([choices, wishes, best.isfinite().long()], dim=1).tolist()
    return [Answer(choice, wish) if finite else None for choice, wish, finite in results]


def _sample(logits: Tensor, asks: list[Ask]) -> Tensor:
    """Invert each row's distribution at its draw, so that no random state is shared with anyone."""
    rows = [(min(ask.temperature, _HOTTEST), ask.top_p, ask.draw) for ask in asks]
    settings = torch.tensor(rows, dtype=torch.float32)
    temperature, top_p, draw = settings.to(logits.device, non_blocking=True).chunk(3, dim=1)
    odds = (logits / temperature).softmax(dim=1)
    if any(ask.top_p < 1 for ask in asks):
        ranked = _ranked(odds, top_p)
        last = (ranked.cumsum(dim=1) < top_p).sum(dim=1, keepdim=True).clamp(max=ranked.shape[1] - 1)
        odds = odds * ((odds >= ranked.gather(1, last)) | (top_p >= 1))
    # A parallel sum need not be flat across zeros, so they are ruled out by name.
    running = odds.cumsum(dim=1) * (odds > 0)
    reached: Tensor = (running >= draw * running.amax(dim=1, keepdim=True)) & (odds > 0)
    return reached.view(torch.uint8).argmax(dim=1)


def _ranked(odds: Tensor, top_p: Tensor) -> Tensor:
    """The odds from the highest down, at least as far as `top_p` reaches."""
    # A full sort is slow on the CPU, where looking at a result costs no wait.
    if odds.is_cpu and odds.shape[1] > _LIKELY:
        likely = odds.topk(_LIKELY, dim=1).values
        if ((likely.sum(dim=1, keepdim=True) >= top_p) | (top_p >= 1)).all():
            return likely
    return odds.sort(dim=1, descending=True).values
