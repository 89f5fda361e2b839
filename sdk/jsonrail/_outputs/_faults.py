"""Why a value does not fit its type, also where Pydantic would accept it and make another value of it.

Pydantic's lax mode is made for data from programs, where `0` is a Unix time and an unknown key is of no interest. From
a model, `0` means "no date", and `dry-run` means the field `dry_run`. Each such *misreading* is a fault, so the model
is asked again.
"""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from itertools import product
from typing import Any, NamedTuple

from jsonrail_schema._for_sdk import abbreviate, shared_length

#: The keyword of the fault of an object with a misspelt key. Its `limit` is that key.
MISSPELT = "additionalProperties"

#: The types of core schema that can misread a scalar.
MISREADING_TYPES = {"date", "datetime", "time", "timedelta", "int", "float", "enum", "literal"}

#: A real Unix time has 9, 10 or 13 digits. Any other number is a placeholder, a year, or a date without separators.
_UNIX_TIME_DIGITS = (9, 10, 13)
#: In much of the world, "12.000" is twelve thousand.
_THOUSANDS_OR_ONES = re.compile(r"[+-]?[1-9]\d{0,2}\.000")
#: In shorter keys, a further letter or another letter makes another word: "id" and "ids", or "date" and "rate".
_MIN_LENGTH_TO_ADD_A_LETTER = 4
_MIN_LENGTH_TO_CHANGE_A_LETTER = 6
#: A shorter word turns up in others by chance, as "id" does in "paid".
_MIN_LENGTH_INSIDE_A_WORD = 4
#: A longer key is a sentence, and not another name for a field.
_LONGEST_KEY = 100


class Fault(NamedTuple):
    """One rule that a value breaks. It is cheap to make, since most faults only rule out a branch of a union."""

    #: The JSON Schema keyword of the rule.
    keyword: str
    #: The keyword's value, such as 3 for `"maxLength": 3`.
    limit: Any = None
    #: A whole sentence, where the usual words for the keyword will not do.
    message: str | None = None
    #: Where the fault lies, relative to the value.
    pointer: str = ""
    #: Whether Pydantic would accept the value, and make something of it that the model did not mean.
    is_misreading: bool = False


LeafCheck = Callable[[Any], Fault | None]


def scalar_misreading(schema: Mapping[str, Any], config: Mapping[str, Any], value: Any) -> Fault | None:
    """The fault of a scalar that Pydantic's core schema accepts, if it would make another value of it."""
    number = _as_float(value)
    if number is None:
        return None
    match schema["type"]:
        case "date" | "datetime" if not (math.isfinite(number) and len(str(abs(int(number)))) in _UNIX_TIME_DIGITS):
            return _misread("format", "The date must be written as YYYY-MM-DD.")
        case "time":
            return _misread("format", "The time must be written as HH:MM:SS.")
        case "timedelta" if number and config.get("ser_json_timedelta") != "float":
            return _misread("format", 'The duration must be written with its unit, such as "PT90M" or "P3D".')
        case "int" | "float" if isinstance(value, bool):
            return _misread("type", "A boolean is not allowed: the value must be a number.")
        case "int" if isinstance(value, str) and _THOUSANDS_OR_ONES.fullmatch(value.strip()):
            return _misread("type", "The integer must have no separator.")
        case "float" if not (math.isfinite(number) or schema.get("allow_inf_nan", config.get("allow_inf_nan"))):
            return _misread("type", f"{abbreviate(value)} is not a finite number.")
        case "enum" | "literal" if isinstance(value, bool):
            labels = [getattr(label, "value", label) for label in schema.get("members") or schema["expected"]]
            if not any(label is value for label in labels):
                return _misread("enum", f"A boolean is not allowed: the value must be one of {abbreviate(labels)}.")
    return None


def _as_float(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
    except OverflowError:
        return math.inf


def _misread(keyword: str, message: str, limit: Any = None) -> Fault:
    return Fault(keyword, limit, message, is_misreading=True)


def misspelt_key(
    members: Mapping[str, Any],
    declared: Collection[str],
    optional: Mapping[str, tuple[str, ...]],
    *,
    keeps_others: bool,
) -> Fault | None:
    """The fault of an object that gives a field's value under a near spelling, so that the field keeps its default.

    `optional` has the keys of each field that may be left out, by the field's name. A class that `keeps_others` may
    well be meant to have "tags" beside "tag", so there only case and punctuation count as slips. In any other class the
    value would be dropped, so a key that merely shares a word with the field, as "phone" does with "phone_number", is
    a fault too. Only the model knows whether it meant that field, and the message leaves it the choice.
    """
    likeliest = None
    for written, value in members.items():
        if written in declared:
            continue
        for name, keys in optional.items():
            given = [members[key] for key in keys if key in members]
            if given and (value is None or given[0] is not None):
                continue
            if any(_is_near(written, spelling, allow_typo=not keeps_others) for spelling in (name, *keys)):
                return _misread(
                    MISSPELT, f"The key {abbreviate(written)} must be spelt {abbreviate(keys[0])}.", written
                )
            is_lost = not keeps_others and value not in (None, "", [], {})
            if is_lost and any(_share_a_word(written, spelling) for spelling in (name, *keys)):
                choice = f"If it stands for {abbreviate(keys[0])}, spell it so. If not, leave it out."
                message = f"The key {abbreviate(written)} was not asked for. {choice}"
                likeliest = likeliest or _misread(MISSPELT, message, written)
    return likeliest


def _share_a_word(written: str, key: str) -> bool:
    """A word also counts as the start or end of a longer one: "desc" of "description", or "phone" of "telephone"."""
    if len(written) > _LONGEST_KEY:
        return False
    numbers, key_numbers = re.findall(r"\d+", written), re.findall(r"\d+", key)
    if numbers and key_numbers and numbers != key_numbers:
        return False
    pairs = [sorted(pair, key=len) for pair in product(*(_words(re.sub(r"\d", " ", each)) for each in (written, key)))]
    return any(
        shorter == longer
        or (len(shorter) >= _MIN_LENGTH_INSIDE_A_WORD and (longer.startswith(shorter) or longer.endswith(shorter)))
        for shorter, longer in pairs
    )


def _is_near(written: str, key: str, *, allow_typo: bool) -> bool:
    if len(written) > 2 * len(key) + 2:
        return False
    words, key_words = _words(written), _words(key)
    letters, key_letters = "".join(words), "".join(key_words)
    if letters == key_letters or sorted(words) == sorted(key_words):
        return bool(letters)
    return allow_typo and _differ_by_one_typo(letters, key_letters)


def _words(key: str) -> list[str]:
    """The words of a key in any style, such as "dueDate" or "Due-date", in lower case and without accents."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key)
    plain = "".join(char for char in unicodedata.normalize("NFKD", spaced) if not unicodedata.combining(char))
    return re.findall(r"[^\W_]+", plain.casefold())


def _differ_by_one_typo(first: str, second: str) -> bool:
    """Whether a letter was added, changed or swapped with the next. Digits must agree: "line3" is not "line2"."""
    shorter, longer = sorted((first, second), key=len)
    if len(longer) < _MIN_LENGTH_TO_ADD_A_LETTER or re.findall(r"\d", first) != re.findall(r"\d", second):
        return False
    shared = shared_length([shorter], longer)
    rest, other_rest = shorter[shared:], longer[shared:]
    is_added = rest == other_rest[1:] or (rest, other_rest) == ("y", "ies")
    is_swapped = rest == other_rest[1::-1] + other_rest[2:]
    is_changed = rest[1:] == other_rest[1:] and len(longer) >= _MIN_LENGTH_TO_CHANGE_A_LETTER
    return is_added or is_swapped or is_changed
