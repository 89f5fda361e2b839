"""Checks a JSON value against the caller's output while it is being built."""
