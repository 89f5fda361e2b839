"""What each string format looks like, in words for the model.

A model that is told only "date" starts to write "5 January 2026", and a grammar then bends that into another date. So
every format is described by a template. A template is safer than an example, which a small model would copy.
"""

from __future__ import annotations

_DATE = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_HOUR_AND_MINUTE = "([01][0-9]|2[0-3]):[0-5][0-9]"
_CLOCK = rf"{_HOUR_AND_MINUTE}(:[0-5][0-9](\.[0-9]{{1,6}})?)?"
_OFFSET = f"(Z|[+-]{_HOUR_AND_MINUTE})"
_URL_TEXT = r"[!#-\[\]-~\u00a1-\ud7ff]+"
_HOURS_TO_SECONDS = r"T([0-9]{1,9}(\.[0-9]{1,6})?[HMS]){1,3}"

# Python types for which JSON Schema has no format. Its "time" and "date-time" insist on a UTC offset.
TIME_PATTERN = f"^{_CLOCK}{_OFFSET}?$"
NAIVE_TIME_PATTERN = f"^{_CLOCK}$"
DATETIME_PATTERN = f"^{_DATE}T{_CLOCK}{_OFFSET}?$"
NAIVE_DATETIME_PATTERN = f"^{_DATE}T{_CLOCK}$"
# These are sent beside the format, which lets a model write digits of a second for ever.
AWARE_TIME_PATTERN = f"^{_CLOCK}{_OFFSET}$"
AWARE_DATETIME_PATTERN = f"^{_DATE}T{_CLOCK}{_OFFSET}$"
# The format "duration" has no sign and no fractions, and "uri" has no letters outside ASCII.
TIMEDELTA_PATTERN = f"^-?P(([0-9]{{1,9}}[YMWD]){{1,4}}({_HOURS_TO_SECONDS})?|{_HOURS_TO_SECONDS})$"
URL_PATTERN = f"^[A-Za-z][A-Za-z0-9+.-]*:{_URL_TEXT}$"
WEB_URL_PATTERN = f"^https?://{_URL_TEXT}$"
DECIMAL_PATTERN = r"^-?[0-9]+(\.[0-9]+)?$"

_FORMAT_TEMPLATES = {
    "date": "YYYY-MM-DD",
    "time": "HH:MM:SS on the 24-hour clock, then Z or an offset +HH:MM",
    "date-time": "YYYY-MM-DDTHH:MM:SS on the 24-hour clock, then Z or an offset +HH:MM",
    "duration": "an ISO 8601 duration, PnDTnHnMnS, without the parts that are zero",
    "email": "an email address, name@domain",
    "hostname": "a host name, with no scheme or path",
    "ipv4": "an IPv4 address, n.n.n.n",
    "ipv6": "an IPv6 address, in hexadecimal groups with colons",
    "uri": "a URI that starts with its scheme, such as https://",
    "uuid": "a UUID, xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx",
}
_PATTERN_TEMPLATES = {
    TIME_PATTERN: "HH:MM:SS, 24-hour",
    NAIVE_TIME_PATTERN: "HH:MM:SS, 24-hour, with no time zone",
    DATETIME_PATTERN: "YYYY-MM-DDTHH:MM:SS, 24-hour",
    NAIVE_DATETIME_PATTERN: "YYYY-MM-DDTHH:MM:SS, 24-hour, with no time zone",
    AWARE_TIME_PATTERN: _FORMAT_TEMPLATES["time"],
    AWARE_DATETIME_PATTERN: _FORMAT_TEMPLATES["date-time"],
    TIMEDELTA_PATTERN: _FORMAT_TEMPLATES["duration"],
    URL_PATTERN: _FORMAT_TEMPLATES["uri"],
    WEB_URL_PATTERN: "a URL that starts with https:// or http://",
    DECIMAL_PATTERN: "a plain decimal with a point and no thousands separators",
}
_TEMPLATES = {"format": _FORMAT_TEMPLATES, "pattern": _PATTERN_TEMPLATES}


def format_hint(keyword: str, value: object) -> str | None:
    """The sentence that shows what a `format` or a well-known `pattern` looks like. Other constraints have none."""
    if isinstance(value, str) and value in _TEMPLATES.get(keyword, ()):
        return _sentence(_TEMPLATES[keyword][value])
    return None


def has_format_hint(description: str, keyword: str) -> bool:
    """Whether a description already shows what this keyword asks for, as those in a plan's schema do."""
    return any(_sentence(template) in description for template in _TEMPLATES.get(keyword, {}).values())


def _sentence(template: str) -> str:
    return f"Format: {template}."
