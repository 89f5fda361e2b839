"""Turns an output, as the caller gave it, into its JSON Schema and the checks that the guard runs."""
