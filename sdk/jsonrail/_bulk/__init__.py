"""Many calls at once: the pool that runs them, and the store that keeps their outcomes."""
