"""Tool calls in the model's own format: learning that format, enforcing it, and reading calls out of a reply."""
