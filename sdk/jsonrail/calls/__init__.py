"""One call, from its prompt to its result: the attempt loop and what it consults."""
