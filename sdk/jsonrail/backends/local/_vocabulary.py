"""A tokenizer as bytes: what each token writes, and how text is tokenized in the middle of a reply."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterable
from functools import partial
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
# It merges with nothing, so it takes the "▁" that SentencePiece puts before any text.
_SENTINEL = "\x02"


class Vocabulary:
    """`width` is that of the model's logits, and `ends` are the tokens that end a reply."""

    def __init__(self, tokenizer: Any, width: int, ends: Iterable[int]) -> None:
        self.width = width
        self.ends = frozenset(end for end in ends if 0 <= end < width)
        if not self.ends:
            raise ConfigError("The model has no end token.", hint="Set eos_token_id in its generation_config.json.")
        pieces, special = _read_pieces(tokenizer)
        #: What each token writes. A special token has its name here, and an unused one nothing.
        self.pieces = (pieces + [b""] * width)[:width]
        self.special = frozenset(token for token in special if token < width) | self.ends
        self._ids = {piece: token for token, piece in enumerate(self.pieces) if token not in self.special}
        self._encode = _plain_encoder(tokenizer)
        #: The tokenizer puts a space before a text, so the model starts its replies with one.
        self.adds_space = self.decode(self._encode("a")) != b"a"
        self._lead = len(self._encode(_SENTINEL)) if self.adds_space else 0
        self.guidance = self._for_llguidance()
        self._kinds: dict[re.Pattern[bytes], bytes] = {}

    def decode(self, tokens: Iterable[int]) -> bytes:
        return b"".join([self.pieces[token] for token in tokens])

    def encode(self, data: bytes) -> list[int]:
        """Tokens that write exactly `data`, none of them special: the model's own, if they keep the text."""
        text = data.decode(errors="ignore")
        tokens = self._encode(_SENTINEL + text)[self._lead :] if self.adds_space else self._encode(text)
        if all(token < self.width for token in tokens) and self.special.isdisjoint(tokens):
            written = self.decode(tokens)
            if data.startswith(written):
                return tokens + self.spell(data[len(written) :])
        return self.spell(data)

    def spell(self, data: bytes) -> list[int]:
        """`data` byte by byte, up to the first byte that has no token."""
        tokens = []
        for byte in data:
            if (token := self._ids.get(bytes([byte]))) is None:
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

    def matching(self, kind: re.Pattern[bytes]) -> bytes:
        """The mask of the tokens in which `kind` is found."""
        if kind not in self._kinds:
            self._kinds[kind] = self.mask_of(token for token, piece in enumerate(self.pieces) if kind.search(piece))
        return self._kinds[kind]

    def _for_llguidance(self) -> LLTokenizer:
        table = [_SPECIAL + piece if token in self.special else piece for token, piece in enumerate(self.pieces)]
        # Rust holds the callback out of the collector's sight, so it must not lead back to this object.
        source = _Source(tokens=table, eos_token_id=min(self.ends), bos_token_id=None, encode=copy.copy(self).encode)
        return LLTokenizer(TokenizerWrapper(source), eos_token=sorted(self.ends))


class _Source(SimpleNamespace):
    def __call__(self, data: bytes) -> Any:
        return self.encode(data)


def mask_size(width: int) -> int:
    return (width + 7) // 8


def allows(mask: bytes, token: int) -> bool:
    return bool(mask[token >> 3] >> (token & 7) & 1)


def _plain_encoder(tokenizer: Any) -> Callable[[str], list[int]]:
    """Adds no special tokens, and reads none."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        return partial(tokenizer.encode, add_special_tokens=False)
    # These settings are state, and other threads are tokenizing prompts with the original.
    backend = copy.copy(tokenizer.backend_tokenizer)
    backend.encode_special_tokens = True
    backend.no_padding()
    backend.no_truncation()
    return lambda text: backend.encode(text, add_special_tokens=False).ids


def _read_pieces(tokenizer: Any) -> tuple[list[bytes], set[int]]:
    special = set(tokenizer.all_special_ids)
    if isinstance(tokenizer.added_tokens_decoder, dict):
        names = {token: name for name, token in tokenizer.get_vocab().items()}
        added = tokenizer.added_tokens_decoder
        special |= {token for token, entry in added.items() if entry.special}
    else:
        # mistral-common's backend. Tekken has no names for the tokens that hold part of a character.
        inner = tokenizer.tokenizer.instruct_tokenizer.tokenizer
        names, added = dict(enumerate(inner.vocab())), {}
        if hasattr(inner, "id_to_byte_piece"):
            return [
                name.encode() if token in special else inner.id_to_byte_piece(token) for token, name in names.items()
            ], special
    byte_level = sum(name.startswith("Ġ") for name in names.values()) > sum("▁" in name for name in names.values())
    read = _from_byte_level if byte_level else _from_sentencepiece
    pieces = [b""] * (max(names) + 1)
    for token, name in names.items():
        pieces[token] = name.encode() if token in special or (byte_level and token in added) else read(name)
    return pieces, special


def _from_byte_level(name: str) -> bytes:
    return name.translate(_BYTE_LEVEL).encode("latin-1", errors="ignore")


def _from_sentencepiece(name: str) -> bytes:
    byte = _BYTE_PIECE.fullmatch(name)
    return bytes.fromhex(byte[1]) if byte else name.replace("▁", " ").encode()
