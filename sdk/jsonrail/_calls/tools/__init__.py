"""The `Tools` output.

A request offers the tools in the server's own way where it has one, and otherwise as tags in the prompt (`_modes`).
A typed answer is offered as one more tool, since some servers cannot take tools beside a schema. Either way the reply
becomes text and pieces of calls (`_tags`), and each call goes through a guard of its own (`_reply`, `_call`).
`_history` writes the conversation for each of the two ways.
"""
