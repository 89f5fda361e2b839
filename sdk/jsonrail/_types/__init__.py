"""The errors, outputs, options and results that the whole sdk shares."""
