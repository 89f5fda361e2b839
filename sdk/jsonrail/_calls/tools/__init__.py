"""The `Tools` output.

A request offers the tools in the server's own way where it has one, and otherwise as tags in the prompt (`_modes`).
A typed answer is offered as one more tool, since some servers cannot take tools beside a schema. Either way the reply
becomes text and pieces of calls (`_tags`), and `_reply` shows them as one value that grows.

`wrap` shares the rest: `_reader` puts the pieces together, each `_call` goes through a guard of its own, and `_retry`
keeps the valid calls of a failed reply and tells the model of the others.
"""
