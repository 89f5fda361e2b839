"""Where a reply stands in its JSON, and what a quote there means. The grammar knows the first but does not tell."""

from __future__ import annotations

import re
from typing import NamedTuple

_QUOTE, _BACKSLASH = b'"\\'
_MAX_DIGITS = 24
_MAX_EXPONENT_DIGITS = 3
# Enough of a value to find it in the prompt, and little enough to keep the cost of a byte constant.
_KEPT = 48

_STRUCTURE = re.compile(rb"\s*[}\]]|[ ,]*[\r\n\t]|\s*[,:]\s*[\"{\[}\]]|\s*```")
_UNDECIDED = re.compile(rb" *[,:]? *")
_WORD = re.compile(rb" ?[0-9A-Za-z\x80-\xff]")


class Scan(NamedTuple):
    """Immutable, so going back is keeping the old one."""

    #: The texts that open a JSON span. The empty one makes the whole reply JSON.
    begins: tuple[bytes, ...] = ()
    in_json: bool = False
    containers: bytes = b""
    at_key: bool = False
    in_string: bool = False
    #: The last byte is a backslash that starts an escape.
    escaping: bool = False
    #: The string holds an odd number of escaped quotes, so a quotation in it is still open.
    quoting: bool = False
    #: The end of the string or number being written, or of the text outside JSON.
    value: bytes = b""

    def after(self, data: bytes) -> Scan:
        begins, in_json, containers, at_key, in_string, escaping, quoting, value = self
        if not begins:
            return self
        for byte in data:
            value += bytes([byte])
            if not in_json:
                if value.endswith(begins):
                    in_json, value = True, b""
            elif escaping:
                escaping, quoting = False, quoting ^ (byte == _QUOTE)
            elif in_string and byte != _QUOTE:
                escaping = byte == _BACKSLASH
            elif in_string or not (bytes([byte]).isalnum() or byte in b"+-."):
                in_string, quoting = byte == _QUOTE and not in_string, False
                if byte in b"{[":
                    containers += bytes([byte])
                elif byte in b"}]":
                    containers = containers[:-1]
                if byte in b"{[}],:":
                    at_key = byte in b"{," and containers.endswith(b"{")
                in_json = in_string or bool(containers)
                value = b"" if in_json else value[-1:]
        kept = _KEPT if in_json else max(_KEPT, *map(len, begins))
        return Scan(begins, in_json, containers, at_key, in_string, escaping, quoting, value[-kept:])

    def touches_value(self, data: bytes) -> bool:
        """Whether `data` holds more than keys and the punctuation between values."""
        scan = self
        for byte in data:
            if not scan.in_json or (not scan.at_key and (scan.in_string or byte not in b"{[}],: \t\r\n")):
                return True
            scan = scan.after(bytes([byte]))
        return False

    @property
    def after_digit(self) -> bool:
        """The last byte is a digit of a number."""
        return self.in_json and not self.in_string and self.value[-1:].isdigit()

    @property
    def digits_spent(self) -> bool:
        """The number being written has as many digits in a row as anyone means."""
        if not self.after_digit:
            return False
        head = self.value.rstrip(b"0123456789")
        limit = _MAX_EXPONENT_DIGITS if head.rstrip(b"+-").endswith((b"e", b"E")) else _MAX_DIGITS
        return len(self.value) - len(head) >= limit

    def closing_quote(self, data: bytes) -> int | None:
        """The index of the first quote in `data` that would close a string."""
        index = data.find(_QUOTE)
        while index >= 0:
            before = self.after(data[:index])
            if before.in_string and not before.escaping:
                return index
            index = data.find(_QUOTE, index + 1)
        return None

    def quote_is_text(self, tail: bytes, *, final: bool) -> bool | None:
        """Did the model mean a quote here as text, given that it goes on with `tail`? None if more must be seen."""
        if _STRUCTURE.match(tail):
            return False
        if _UNDECIDED.fullmatch(tail):
            # A space with nothing after it comes before a digit, which in an open quotation is more text.
            return (self.quoting and tail == b" ") if final else None
        opens = self.value.endswith((b" ", b"(")) and not tail.startswith((b",", b":"))
        return self.quoting or opens or _WORD.match(tail) is not None
