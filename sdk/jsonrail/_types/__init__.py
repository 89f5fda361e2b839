"""The errors, outputs, options and results that the whole sdk shares. This package imports nothing else of the sdk."""
