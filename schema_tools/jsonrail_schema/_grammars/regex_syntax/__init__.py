"""Reads the text of a regex into an expression, and prints an expression as a regex."""
