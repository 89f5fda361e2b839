"""Multiplies out a tree's combinators, so that only plain shapes and unions of them remain.

`_flatten` is the way in and explains the method. It gets the alternatives of a value from `_branches` and their types
from `_types`, and merges each with the help of `_merge` and `_keys`. The result is a graph of `_flat.Flat` nodes.
"""
