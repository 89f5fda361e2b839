"""The tokens that the model reads: the prompt, and the reply as far as it has been generated."""

from __future__ import annotations


class Transcript:
    """A list of tokens that may grow to `limit`, and that remembers how far back it has been cut."""

    def __init__(self, prompt: list[int], limit: int) -> None:
        self.tokens = list(prompt)
        self._limit = limit
        self._shortest_cut = limit

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def room(self) -> int:
        """How many more tokens fit."""
        return self._limit - len(self.tokens)

    def append(self, token: int) -> None:
        self.tokens.append(token)

    def extend(self, tokens: list[int]) -> None:
        """Add as many of `tokens` as fit."""
        self.tokens += tokens[: self.room]

    def cut(self, length: int) -> None:
        """Take back all but the first `length` tokens."""
        del self.tokens[length:]
        self._shortest_cut = min(self._shortest_cut, length)

    def take_shortest_cut(self) -> int:
        """Return the position before which no token has been taken back since the last call."""
        shortest, self._shortest_cut = self._shortest_cut, self._limit
        return shortest
