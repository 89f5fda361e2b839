"""JSON values and pointers, and how messages describe them."""
