"""What a request cost, by the price list of the genai-prices package."""

from __future__ import annotations

import logging
from decimal import Decimal
from functools import cache
from types import ModuleType

logger = logging.getLogger("jsonrail")


def price(provider: str, model: str, **tokens: int) -> Decimal | None:
    """Return the price in US dollars, or `None` if the provider's model is not on the list."""
    prices = _price_list()
    if prices is None:
        return None
    try:
        total: Decimal = prices.calc_price(prices.Usage(**tokens), model, provider_id=provider).total_price
    except (LookupError, ValueError):
        return None
    return total


@cache
def _price_list() -> ModuleType | None:
    try:
        import genai_prices
    except ImportError:
        logger.warning("Costs are unknown without jsonrail's extra `cost`, which brings the price list.")
        return None
    return genai_prices
