"""Parses one JSON value as it arrives, with repairs."""
