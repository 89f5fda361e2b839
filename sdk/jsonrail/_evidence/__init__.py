"""Works out where each value of a reply stands in the source, and how far to trust it. Nothing here does I/O."""
