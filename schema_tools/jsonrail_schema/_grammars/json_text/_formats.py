"""The shapes of string formats. The client's check is finer: a leap year, the length of a host name."""

from __future__ import annotations

_DATE = "[0-9]{4}-((0[13578]|1[02])-31|(0[13-9]|1[0-2])-30|(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]))"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:([0-5][0-9]|60)(\.[0-9]{{1,9}})?([Zz]|[+-]{_CLOCK})"
_AMOUNT = r"[0-9]{1,10}"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_HEX = "[0-9a-fA-F]"
_LABEL = "[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"
_HOST = rf"{_LABEL}(\.{_LABEL})*"
_ATOM = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_URI_TEXT = rf"([A-Za-z0-9._~:/?#\[\]@!$&'()*+,;=-]|%{_HEX}{{2}})*"

FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "duration": rf"P(({_AMOUNT}[YMWD]){{1,3}}|({_AMOUNT}[YMD]){{0,3}}T({_AMOUNT}(\.[0-9]{{1,9}})?[HMS]){{1,3}})",
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": rf"({_HEX}{{0,4}}:){{2,8}}({_HEX}{{0,4}}|[0-9]{{1,3}}(\.[0-9]{{1,3}}){{3}})",
    "hostname": rf"{_HOST}\.?",
    "email": rf"{_ATOM}(\.{_ATOM})*@{_HOST}",
    "uri": f"[A-Za-z][A-Za-z0-9+.-]*:{_URI_TEXT}",
    "uri-reference": _URI_TEXT,
}
