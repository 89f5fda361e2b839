"""Judges a value's trip through a plan, with jsonschema as it comes."""

from jsonschema import Draft202012Validator

from jsonrail_schema._flattening._branches import constrains, possible_parts
from jsonrail_schema._reading._node import walk
from jsonrail_schema._reading._patterns import search_pattern
from jsonrail_schema._reading._tree import normalise
from jsonrail_schema._reading._validate import Validator
from jsonrail_schema._values._values import equality_key


def declared_keys(tree):
    return {key for node in walk(tree) for key, inner in node.properties.items() if not inner.never}


class Trip:
    def __init__(self, schema):
        self.tree = normalise(schema)
        self.declared = declared_keys(self.tree)
        self._validator = Validator(self.tree)

    def fault(self, plan, value):
        """Why a valid value does not survive `encode` then `decode`, or None if it does."""
        wire = plan.encode(value)
        if error := next(Draft202012Validator(plan.schema).iter_errors(wire), None):
            return f"the encoded value is invalid at {error.json_path}: {error.message[:200]}"
        back = plan.decode(wire)
        if violation := self._validator.first_error(back):
            return f"the decoded value is invalid at {violation.pointer}: {violation.message}"
        return self._difference(value, back, [self.tree])

    def _difference(self, before, after, nodes):
        nodes = possible_parts(node for node in nodes if node)
        if isinstance(before, dict) and isinstance(after, dict) and after.keys() <= before.keys():
            for key, inner in before.items():
                below = [found for node in nodes for found in _for_key(node, key)]
                if key in after:
                    if difference := self._difference(inner, after[key], below):
                        return difference
                # A key counts as declared if it is named anywhere in the schema, or a map's schema covers it.
                elif key in self.declared or any(constrains(node) and not node.never for node in possible_parts(below)):
                    return f"the key {key!r} is lost"
            return None
        if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
            below = [found for node in nodes for found in (*node.prefix_items, node.items)]
            differences = (self._difference(old, new, below) for old, new in zip(before, after, strict=True))
            return next(filter(None, differences), None)
        return None if equality_key(before) == equality_key(after) else f"{before!r:.100} came back as {after!r:.100}"


def _for_key(node, key):
    found = [inner for pattern, inner in node.pattern_properties.items() if search_pattern(pattern, key)]
    found += [node.properties[key]] if key in node.properties else []
    return found or [inner for inner in (node.additional_properties,) if inner]
