"""Slows down all calls to one endpoint together, when it limits their rate or is down."""

from jsonrail.calls.throttling._throttle import Throttle, Ticket

__all__ = ["Throttle", "Ticket"]
