"""The async and the blocking client, their streams, and bulk work."""
