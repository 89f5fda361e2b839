"""Reads a schema of any draft into one tree, and validates values against that tree."""
