"""Ends a call or a request that takes too long, and never counts our own time against the server."""
