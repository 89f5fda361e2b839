"""One call, from its prompt to its result.

`_loop` is the attempt loop. For each attempt it asks `_recovery` which of the `_modes` to use, has the `_job` build a
request, and lets an `_exchange` send it under the `_clocks`. The reply passes through the guard in `_reading`.
"""
