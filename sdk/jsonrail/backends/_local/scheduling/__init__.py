"""The decode thread, and the bookkeeping that lets requests share its forward passes."""
