"""The HTTP library that the openai package is built on: httpx before its version 3, and httpx2 from then on."""

from typing import TYPE_CHECKING

import openai

OPENAI_VERSION = tuple(int(number) for number in openai.__version__.split(".")[:2])

if TYPE_CHECKING or OPENAI_VERSION >= (3, 0):
    import httpx2 as http
else:
    import httpx as http

__all__ = ["OPENAI_VERSION", "http"]
