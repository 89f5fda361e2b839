"""Builds the messages of a request: the prompt, the examples, the output's description and a retry's correction."""
