"""One request's way from messages to text. `_generation` ties the parts together, so start reading there."""
