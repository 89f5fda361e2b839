"""Turns the name of a model into a running engine."""
