"""Finds the answer in a reply, which may also hold prose, code fences and reasoning."""
