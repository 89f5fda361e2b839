"""Finds where a string, a number or a date stands in a source text. Nothing here does I/O."""

from jsonrail._sources._conventions import likely_numbers
from jsonrail._sources._dates import month_number, month_numbers, read_dates, read_datetimes, read_times, scan_dates
from jsonrail._sources._numbers import read_numbers
from jsonrail._sources._plain_text import Span
from jsonrail._sources._source import MAX_SOURCE_LENGTH, Quotable, Source
from jsonrail._sources._standard_forms import read_iso_moment, read_standard_form
from jsonrail._sources._tokens import UNSPACED, Tokens

__all__ = [
    "MAX_SOURCE_LENGTH",
    "UNSPACED",
    "Quotable",
    "Source",
    "Span",
    "Tokens",
    "likely_numbers",
    "month_number",
    "month_numbers",
    "read_dates",
    "read_datetimes",
    "read_iso_moment",
    "read_numbers",
    "read_standard_form",
    "read_times",
    "scan_dates",
]
