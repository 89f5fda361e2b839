"""What each server can be given. Whatever is unconfirmed counts as unsupported."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

_RANGE = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"})
_ITEM_COUNTS = frozenset({"minItems", "maxItems"})
_LENGTHS = frozenset({"minLength", "maxLength"})
_FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
#: A schema with more different keys than this gets more automaton states, up to this many times the limit.
_FEW_KEYS = 40
_MAX_STRETCH = 1.6
_STRUCTURE_ONLY_ENUM_VALUES = 250


@dataclass(frozen=True)
class SchemaLimits:
    """The most that a server takes of each thing, in one whole schema."""

    properties: float = 5_000
    enum_values: float = 10_000
    #: Of property names, definition names and enum values.
    characters: float = 500_000
    #: Keys that the server may leave out.
    optional: float = math.inf
    unions: float = math.inf
    #: Letters of the declared keys of objects that take other keys too. xgrammar lists the vocabulary for each.
    open_keys: float = math.inf
    #: The size of the automaton that the server builds, as `lowering._budget` prices it.
    states: float = math.inf


@dataclass(frozen=True)
class Target:
    """The schema rules of one kind of server. The defaults describe the strictest server imaginable."""

    name: str = "generic"

    # Shapes
    #: The root has to be one object.
    object_root: bool = True
    #: How many keys of one object may be optional. With more, all are present.
    optional_keys: float = 0
    #: The server moves optional keys behind the required ones.
    reorders: bool = False
    #: Objects may have keys that they do not declare.
    maps: bool = False
    #: Which uses of `prefixItems` the server takes; "fixed" means only those of one length.
    tuples: Literal["none", "fixed", "any"] = "none"
    #: The schema that admits any value, if there is one.
    anything: dict[str, Any] | None = field(default=None, hash=False)
    #: "none" also rules out recursion; "bare" allows no description beside `$ref`.
    refs: Literal["none", "bare", "described"] = "bare"
    #: Quotes, backslashes and line breaks in keys and enum values.
    escapes: bool = False
    #: A property named "$ref", which llama.cpp takes for a reference.
    ref_key: bool = False
    #: The JSON types that the values of an enum may have.
    enum_types: frozenset[str] = frozenset({"string", "number", "boolean"})

    # Value constraints
    #: The bounds, lengths and counts that the server enforces.
    keywords: frozenset[str] = frozenset()
    #: Whether the numeric keywords work for fractions as well as for integers.
    fractions: bool = False
    #: The values of `format` that the server enforces.
    formats: frozenset[str] = frozenset()
    #: The syntax of the server's patterns, as `rewrite_pattern` names it. None if it takes no patterns.
    patterns: Literal["plain", "xgrammar", "llamacpp", "outlines"] | None = None
    #: A map without declared keys can be given one pattern for its keys.
    key_patterns: bool = False
    #: A string can hold line breaks and tabs.
    line_breaks: bool = True
    #: The largest count inside a pattern.
    max_repeat: int = 999
    #: Whether one string can have a pattern, a format and lengths together.
    combines: bool = False
    #: The largest number in a bound.
    max_bound: int = 2**53
    #: The largest length or count.
    max_count: int = 10_000
    #: Whether `max_count` limits the product of nested counts.
    multiplies_counts: bool = False

    #: Objects and arrays inside one another.
    depth: int = 10
    limits: SchemaLimits = field(default_factory=SchemaLimits)
    #: Whether to leave the costliest parts to the client: free-form values, undeclared keys, and long enums.
    lean: bool = False

    def for_keys(self, count: int) -> Target:
        """A schema with many different keys may take the compiler longer, up to a point."""
        stretch = min(max(count / _FEW_KEYS, 1), _MAX_STRETCH)
        return replace(self, limits=replace(self.limits, states=self.limits.states * stretch))

    def structure_only(self) -> Target:
        """The rules for a second try, after the server refused a schema or took too long over it."""
        enum_values = min(self.limits.enum_values, _STRUCTURE_ONLY_ENUM_VALUES)
        limits = replace(self.limits, enum_values=enum_values, states=self.limits.states / 2)
        return replace(self.without_constraints(), limits=limits)

    def without_constraints(self) -> Target:
        """The same rules for shapes, with every value constraint left to the client."""
        return replace(self, keywords=frozenset(), formats=frozenset(), patterns=None, lean=True)


_GENERIC = Target(limits=SchemaLimits(properties=5_000, enum_values=1_000, characters=120_000))

# References are inlined, so the totals hold however the server counts a definition that is used twice.
_ANTHROPIC = Target(
    optional_keys=math.inf,
    reorders=True,
    refs="none",
    keywords=frozenset({"minItems"}),
    formats=_FORMATS | {"uri"},
    patterns="plain",
    max_repeat=64,
    max_count=1,
    depth=20,
    limits=SchemaLimits(properties=500, enum_values=1_000, characters=120_000, optional=24, unions=16),
)

# No lengths, and no bounds on fractions: xgrammar would then forbid every escape, and stop at six decimals.
_XGRAMMAR = Target(
    object_root=False,
    # Compiling is quadratic in the optional keys of one object.
    optional_keys=300,
    maps=True,
    tuples="any",
    anything={},
    refs="described",
    escapes=True,
    ref_key=True,
    keywords=_RANGE | _ITEM_COUNTS,
    formats=_FORMATS | {"uri"},
    patterns="xgrammar",
    depth=64,
    limits=SchemaLimits(properties=2_000, open_keys=40),
)

_LLAMACPP = Target(
    object_root=False,
    optional_keys=300,
    reorders=True,
    maps=True,
    tuples="fixed",
    # Older builds read {} as any object, and refuse a schema that has only a description.
    anything={"type": ["object", "array", "string", "number", "boolean", "null"]},
    refs="described",
    escapes=True,
    keywords=_RANGE | _ITEM_COUNTS | _LENGTHS,
    formats=frozenset({"date", "time", "date-time", "uuid"}),
    patterns="llamacpp",
    max_bound=2**31 - 1,
    # At 2,000 repeats the grammar fails to parse: the schema is dropped, or Ollama's runner dies.
    max_count=1_000,
    multiplies_counts=True,
    depth=40,
    limits=SchemaLimits(properties=2_000, open_keys=2_000),
)

_RULES = {
    "generic": _GENERIC,
    "openai": replace(
        _GENERIC, keywords=_RANGE | _ITEM_COUNTS | {"multipleOf"}, fractions=True, formats=_FORMATS, patterns="plain"
    ),
    "azure": replace(_GENERIC, depth=5, limits=SchemaLimits(properties=100, enum_values=500, characters=15_000)),
    "anthropic": _ANTHROPIC,
    # Claude is among its models, so Claude's limits hold. Its documentation does not say whether it takes patterns.
    "bedrock": replace(_ANTHROPIC, patterns=None),
    # Large enums and nested counts end in "too many states for serving".
    "gemini": Target(
        object_root=False,
        optional_keys=math.inf,
        maps=True,
        tuples="any",
        refs="none",
        enum_types=frozenset({"string", "number"}),
        keywords=_ITEM_COUNTS | {"minimum", "maximum"},
        fractions=True,
        formats=frozenset({"date-time", "date", "time"}),
        max_count=32,
        multiplies_counts=True,
        depth=20,
        limits=SchemaLimits(properties=500, enum_values=500),
    ),
    "vllm": replace(_XGRAMMAR, key_patterns=True),
    "sglang": replace(_XGRAMMAR, key_patterns=True),
    # Every key is present because optional keys overlap in the regex, and its automaton then explodes.
    "tgi": Target(
        refs="none",
        keywords=_ITEM_COUNTS,
        patterns="outlines",
        # It pins outlines-core 0.1.14, whose strings take no escapes but those of a quote and a backslash.
        line_breaks=False,
        max_count=1,
        depth=12,
        limits=SchemaLimits(states=2_000),
    ),
    "llamacpp": _LLAMACPP,
    "ollama": _LLAMACPP,
    "local": replace(
        _XGRAMMAR,
        enum_types=frozenset({"string", "number", "boolean", "object", "array"}),
        keywords=_RANGE | _ITEM_COUNTS | _LENGTHS | {"multipleOf"},
        fractions=True,
        patterns="plain",
        combines=True,
        limits=SchemaLimits(),
    ),
}
TARGETS = {name: replace(rules, name=name) for name, rules in _RULES.items()}


def rules_of(target: str | Target) -> Target:
    """The rules of a target that may be given by its name, which is known to exist."""
    return TARGETS[target] if isinstance(target, str) else target
