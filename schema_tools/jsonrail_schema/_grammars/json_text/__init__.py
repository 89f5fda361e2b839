"""Writes the expressions and rules for the JSON text of a schema's values."""
