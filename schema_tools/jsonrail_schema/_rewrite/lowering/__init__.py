"""Lowers a flattened schema to the wire forms that one target takes, within that target's limits.

`_lowerer` is the walk. It asks `_keys` which keys of an object fit, and hands scalars to `_constraints` and `_enums`.
All of them pay from one `_budget`. Afterwards `_tags` makes the unions decodable, and `_fit` repeats the whole with
tighter settings if the result is past a limit.
"""
