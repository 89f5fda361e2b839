"""Prepares a prompt's images for a vision model, before the request reaches the decode thread.

`_pixels` decodes them, `_processor` lets the model's own processor give them their tokens, and `_encoder` runs the
vision tower. `runners._images` then puts the result into the language model's passes.
"""
