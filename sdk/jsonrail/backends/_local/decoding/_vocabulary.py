"""A tokenizer as bytes: what each token writes, and how text is tokenized in the middle of a reply."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

from llguidance import LLTokenizer, TokenizerWrapper

from jsonrail._types._errors import ConfigError

# llguidance keeps tokens that start with this byte, which UTF-8 never uses, out of all text.
_SPECIAL = b"\xff"
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level BPE writes printable bytes as themselves, and the others as the characters from U+0100 on.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_BYTE_LEVEL = {0x100 + index: byte for index, byte in enumerate(_UNPRINTABLE)}
# SentencePiece puts "▁" before any text. This character merges with nothing, so it can absorb that and be cut off.
_SENTINEL = "\x02"
_CACHED_TEXTS = 4096
_LONGEST_CACHED_TEXT = 256


class Vocabulary:
    """The tokens of a model whose logits have the given `width`. Each of `end_tokens` ends a reply."""

    def __init__(self, tokenizer: Any, width: int, end_tokens: Iterable[int]) -> None:
        self.width = width
        self.end_tokens = frozenset(token for token in end_tokens if 0 <= token < width)
        if not self.end_tokens:
            raise ConfigError("The model has no end token.", hint="Set eos_token_id in its generation_config.json.")
        pieces, special = _read_pieces(tokenizer)
        #: What each token writes. A special token has its name here, and an unused one nothing.
        self.pieces = (pieces + [b""] * width)[:width]
        self.special = frozenset(token for token in special if token < width) | self.end_tokens
        self._ids = {piece: token for token, piece in enumerate(self.pieces) if token not in self.special}
        self._byte_ids = [self._ids.get(bytes([byte])) for byte in range(256)]
        self._special_ids = {self.pieces[token]: token for token in self.special if self.pieces[token]}
        self._encode = _plain_encoder(tokenizer)
        #: The tokenizer puts a space before a text, so the model starts its replies with one.
        self.adds_space = self.decode(self._encode("a")) != b"a"
        self._sentinel = _SENTINEL if self.adds_space else ""
        self._sentinel_length = len(self._encode(self._sentinel))
        # Rust holds its callback out of the collector's sight, so this must not lead back to this object.
        #: Like `encode`, for the short texts that come up in reply after reply. Its results must not be changed.
        self.encode_often = _cached_if_short(copy.copy(self).encode)
        self.for_llguidance = self._llguidance_tokenizer()
        self._masks_by_pattern: dict[re.Pattern[bytes], bytes] = {}

    def decode(self, tokens: Iterable[int]) -> bytes:
        return b"".join(map(self.pieces.__getitem__, tokens))

    def encode(self, data: bytes) -> list[int]:
        """Ordinary tokens that write exactly `data`. They are the tokenizer's own, unless it would change the text."""
        text = data.decode(errors="ignore")
        tokens = self._encode(self._sentinel + text)[self._sentinel_length :]
        if all(token < self.width for token in tokens) and self.special.isdisjoint(tokens):
            written = self.decode(tokens)
            if data.startswith(written):
                return tokens + self.byte_tokens(data[len(written) :])
        return self.byte_tokens(data)

    def encode_with_special(self, data: bytes) -> list[int]:
        """Like `encode`, but the name of a special token gives that token. This is never for a user's text."""
        names = sorted((name for name in self._special_ids if name in data), key=len, reverse=True)
        if not names:
            return self.encode(data)
        before, name, after = data.partition(names[0])
        return [*self.encode_with_special(before), self._special_ids[name], *self.encode_with_special(after)]

    def byte_tokens(self, data: bytes) -> list[int]:
        """One token for each byte of `data`, up to the first byte that has no token."""
        tokens = []
        for byte in data:
            token = self._byte_ids[byte]
            if token is None:
                break
            tokens.append(token)
        return tokens

    def find(self, piece: bytes) -> int | None:
        """The ordinary token that writes `piece`."""
        return self._ids.get(piece)

    def mask_of(self, tokens: Iterable[int]) -> bytes:
        """One bit for each token, laid out as in llguidance's masks."""
        mask = bytearray(mask_size(self.width))
        for token in tokens:
            mask[token >> 3] |= 1 << (token & 7)
        return bytes(mask)

    def matching(self, pattern: re.Pattern[bytes]) -> bytes:
        """The mask of the tokens in which `pattern` is found."""
        if pattern not in self._masks_by_pattern:
            tokens = [token for token, piece in enumerate(self.pieces) if pattern.search(piece)]
            self._masks_by_pattern[pattern] = self.mask_of(tokens)
        return self._masks_by_pattern[pattern]

    def _llguidance_tokenizer(self) -> LLTokenizer:
        table = [_SPECIAL + piece if token in self.special else piece for token, piece in enumerate(self.pieces)]
        source = _TokenizerShim(
            tokens=table, eos_token_id=min(self.end_tokens), bos_token_id=None, encode=self.encode_often
        )
        return LLTokenizer(TokenizerWrapper(source), eos_token=sorted(self.end_tokens))


class _TokenizerShim(SimpleNamespace):
    """The attributes and the call that llguidance expects of a tokenizer."""

    def __call__(self, data: bytes) -> Any:
        return self.encode(data)


def mask_size(width: int) -> int:
    """The number of bytes in a logit mask."""
    return (width + 7) // 8


def allows(mask: bytes, token: int) -> bool:
    """Whether the token's bit is set in a logit mask."""
    return bool(mask[token >> 3] >> (token & 7) & 1)


def _cached_if_short(encode: Callable[[bytes], list[int]]) -> Callable[[bytes], list[int]]:
    cached = lru_cache(maxsize=_CACHED_TEXTS)(encode)
    return lambda data: cached(data) if len(data) <= _LONGEST_CACHED_TEXT else encode(data)


def _plain_encoder(tokenizer: Any) -> Callable[[str], list[int]]:
    """A function that tokenizes text without adding special tokens, and that reads their names as plain text."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        return partial(tokenizer.encode, add_special_tokens=False)
    # These settings are state, and other threads are tokenizing prompts with the original.
    backend = copy.copy(tokenizer.backend_tokenizer)
    backend.encode_special_tokens = True
    backend.no_padding()
    backend.no_truncation()
    return lambda text: backend.encode(text, add_special_tokens=False).ids


def _read_pieces(tokenizer: Any) -> tuple[list[bytes], set[int]]:
    """Return the bytes that each token writes, and the special tokens."""
    special = set(tokenizer.all_special_ids)
    added = tokenizer.added_tokens_decoder
    if not isinstance(added, dict):
        return _read_mistral_pieces(tokenizer.tokenizer.instruct_tokenizer.tokenizer, special), special
    special |= {token for token, entry in added.items() if entry.special}
    names = {token: name for name, token in tokenizer.get_vocab().items()}
    return _pieces_from_names(names, special, added=set(added)), special


def _read_mistral_pieces(tokenizer: Any, special: set[int]) -> list[bytes]:
    """Read a tokenizer of mistral-common, which is either SentencePiece or Tekken."""
    names = dict(enumerate(tokenizer.vocab()))
    if not hasattr(tokenizer, "id_to_byte_piece"):
        return _pieces_from_names(names, special, added=set())
    # Tekken has no names for the tokens that hold part of a character.
    return [name.encode() if token in special else tokenizer.id_to_byte_piece(token) for token, name in names.items()]


def _pieces_from_names(names: dict[int, str], special: set[int], added: set[int]) -> list[bytes]:
    # Byte-level BPE writes a space as "Ġ", and SentencePiece writes it as "▁".
    byte_level_spaces = sum(name.startswith("Ġ") for name in names.values())
    sentencepiece_spaces = sum("▁" in name for name in names.values())
    if byte_level_spaces > sentencepiece_spaces:
        read_name, verbatim = _from_byte_level, special | added
    else:
        read_name, verbatim = _from_sentencepiece, special
    pieces = [b""] * (max(names) + 1)
    for token, name in names.items():
        pieces[token] = name.encode() if token in verbatim else read_name(name)
    return pieces


def _from_byte_level(name: str) -> bytes:
    return name.translate(_BYTE_LEVEL).encode("latin-1", errors="ignore")


def _from_sentencepiece(name: str) -> bytes:
    byte = _BYTE_PIECE.fullmatch(name)
    return bytes.fromhex(byte[1]) if byte else name.replace("▁", " ").encode()
