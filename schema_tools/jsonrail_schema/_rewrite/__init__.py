"""From a flattened schema to the form that one server takes, and values between the two shapes.

`_targets` says what each server can do. `lowering` builds a graph of the forms in `_wire` that stays within that. The
graph is printed as the schema to send (`_render`), and drives both `_encode` and `_decode`. `_plan` ties them together.
"""
