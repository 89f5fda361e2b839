"""The documented schema rules of hosted APIs, as checkers. They share no code with the rewriter.

Each takes a schema and returns a list of the rules that it breaks. Where a vendor's wording leaves room, they take the
stricter reading.
"""

import re

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_SHAPE = {"type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf", "$ref"}
_NOTES = {"title", "description", "$defs", "definitions"}
_NUMERIC = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_UNSUPPORTED_REGEX = re.compile(r"\(\?<?[=!]|(?<!\\)(?:\\\\)*\\[1-9bB]|\{\d*,?\d{4,}\}")


def _below(schema):
    yield from schema.get("properties", {}).values()
    yield from schema.get("anyOf", ())
    yield from schema.get("prefixItems", ())
    if "items" in schema:
        yield schema["items"]
    if isinstance(schema.get("additionalProperties"), dict):
        yield schema["additionalProperties"]


def subschemas(root):
    """Every subschema in the document, once."""
    found = [root]
    for schema in found:
        if isinstance(schema, dict):
            found += _below(schema)
            found += [*schema.get("$defs", {}).values(), *schema.get("definitions", {}).values()]
    return found


def _types(schema):
    names = schema.get("type", [])
    return [names] if isinstance(names, str) else names


def _target(root, reference):
    if reference != "#" and not reference.startswith("#/"):
        return None
    for step in reference.split("/")[1:]:
        root = root.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(root, dict) else None
    return root


def _nesting(root):
    """The levels of objects and arrays, through references, and whether there is recursion."""
    levels, active, recursive = {}, set(), False

    def measure(schema):
        nonlocal recursive
        if not isinstance(schema, dict):
            return 0
        if id(schema) in active:
            recursive = True
            return 0
        if id(schema) not in levels:
            active.add(id(schema))
            inner = [*_below(schema), *([_target(root, schema["$ref"])] if "$ref" in schema else [])]
            own = bool({"object", "array"} & set(_types(schema)))
            levels[id(schema)] = own + max(map(measure, inner), default=0)
            active.remove(id(schema))
        return levels[id(schema)]

    return measure(root), recursive


def _common(root, keywords, formats):
    for schema in subschemas(root):
        if not isinstance(schema, dict):
            yield "a subschema is not an object"
            continue
        yield from (f"{keyword} is not supported" for keyword in schema.keys() - keywords)
        if not schema.keys() & {"type", "anyOf", "$ref"}:
            yield "a subschema has no type"
        if "$ref" in schema and _target(root, schema["$ref"]) is None:
            yield "a $ref is not local"
        if "format" in schema and schema["format"] not in formats:
            yield "a format is not supported"
        if "object" in _types(schema) and schema.get("additionalProperties") is not False:
            yield "an object is not closed"
        if "array" in _types(schema) and "items" not in schema:
            yield "an array has no items"
        if _UNSUPPORTED_REGEX.search(schema.get("pattern", "")):
            yield "a pattern is not supported"
        if any(isinstance(value, dict | list) for value in _literals(schema)):
            yield "an enum value is not a scalar"


def _literals(schema):
    return [*schema.get("enum", ()), *([schema["const"]] if "const" in schema else [])]


def _strict(root, keywords, *, max_properties, max_depth):
    yield from _common(root, keywords, _FORMATS)
    if root.get("type") != "object" or "anyOf" in root:
        yield "the root is not an object"
    properties = values = characters = 0
    for schema in subschemas(root):
        if not isinstance(schema, dict):
            continue
        keys, literals = list(schema.get("properties", ())), _literals(schema)
        strings = [value for value in literals if isinstance(value, str)]
        if sorted(keys) != sorted(schema.get("required", ())):
            yield "a property is not required"
        if "$ref" in schema and len(schema) > 1:
            yield "a $ref has siblings"
        if any(re.search(r'["\n]', text) for text in keys + strings):
            yield "a literal holds a quote or a line break"
        if len(strings) > 250 and sum(map(len, strings)) > 15_000:
            yield "one enum is too long"
        properties, values = properties + len(keys), values + len(literals)
        characters += sum(len(str(each)) for each in (*keys, *literals, *schema.get("$defs", ())))
    for what, found, limit in (
        ("properties", properties, max_properties),
        ("enum values", values, 1_000),
        ("characters", characters, 120_000),
        ("levels", _nesting(root)[0], max_depth),
    ):
        if found > limit:
            yield f"too many {what}"


def openai(schema):
    keywords = _SHAPE | _NOTES | _NUMERIC | {"pattern", "format", "minItems", "maxItems"}
    return sorted(set(_strict(schema, keywords, max_properties=5_000, max_depth=10)))


def azure(schema):
    return sorted(set(_strict(schema, _SHAPE | _NOTES, max_properties=100, max_depth=5)))


def anthropic(root):
    broken = set(_common(root, _SHAPE | _NOTES | {"pattern", "format", "minItems", "default"}, _FORMATS | {"uri"}))
    if _nesting(root)[1]:
        broken.add("it is recursive")
    optional = unions = 0
    for schema in subschemas(root):
        if not isinstance(schema, dict):
            continue
        if "anyOf" in schema and schema.keys() & {"type", "properties"}:
            broken.add("anyOf stands beside type or properties")
        if schema.get("minItems", 0) > 1:
            broken.add("minItems is above 1")
        optional += len(schema.get("properties", {}).keys() - set(schema.get("required", ())))
        unions += "anyOf" in schema or len(_types(schema)) > 1
    if optional > 24:
        broken.add("too many optional properties")
    if unions > 16:
        broken.add("too many unions")
    return sorted(broken)


def bedrock(root):
    """Claude's rules hold there too. `pattern` is listed neither as supported nor as refused."""
    has_pattern = any(isinstance(schema, dict) and "pattern" in schema for schema in subschemas(root))
    return anthropic(root) + ["pattern is not supported"] * has_pattern


def gemini(root):
    keywords = (_SHAPE - {"const"}) | _NOTES | {"format", "prefixItems", "minItems", "maxItems", "minimum", "maximum"}
    broken = {"it is recursive"} if _nesting(root)[1] else set()
    for schema in subschemas(root):
        if not isinstance(schema, dict):
            broken.add("a subschema is not an object")
            continue
        broken |= {f"{keyword} is not honoured" for keyword in schema.keys() - keywords}
        if "$ref" in schema and any(not keyword.startswith("$") for keyword in schema):
            broken.add("a $ref has siblings")
        if any(isinstance(value, bool) or not isinstance(value, str | int | float) for value in schema.get("enum", ())):
            broken.add("an enum value is not a string or a number")
    return sorted(broken)


CHECKERS = {"generic": openai} | {checker.__name__: checker for checker in (openai, azure, anthropic, bedrock, gemini)}
