"""Typed JSON out of language models."""
