"""From a flattened schema to the form that one server takes, and values between the two.

`_targets` says what each server can do. `_lower` builds a graph of the forms in `_wire` within that, and `_tags` makes
its unions decodable. The graph is then printed (`_render`) and drives both `_encode` and `_decode`.
"""
