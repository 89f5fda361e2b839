"""Slows down all calls to one endpoint together, when it limits their rate or is down."""
