"""Random Pydantic types with random instances, and random replies that a schema admits."""

import datetime as dt
import enum
import functools
import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, Optional

from pydantic import BaseModel, ConfigDict, Field, create_model


class Colour(enum.Enum):
    RED = "red"
    INCH = '5"'


class Kind(NamedTuple):
    """A type, and a function from the depth that is left to a random value of it."""

    annotation: Any
    make: Callable[[int], Any]


SCALARS = [
    (int, [0, 7]),
    (Annotated[int, Field(ge=1)], [1, 7]),
    (str, ["", "a", "7", "null"]),
    (bool, [True, False]),
    (Decimal, [Decimal("1.50"), Decimal("1234.123456789012345678")]),
    (dt.date, [dt.date(2031, 3, 4)]),
    (dt.datetime, [dt.datetime(2031, 3, 4, 9, 30)]),
    (Colour, list(Colour)),
    (Literal["x", 1], ["x", 1]),
]
# Few names make the branches of unions collide, with one another and with the keys of wrappers.
NAMES = ["a", "b", "value", "key", "omitted"]


class RandomTypes:
    """Each class has a docstring of its own, by which it can be recognised in the schema that is sent."""

    def __init__(self, random):
        self._random = random
        self._classes = 0

    def kind(self, depth):
        makers = [self._scalar]
        if depth:
            makers += [self._nullable, self._list, self._map, self._tuple, self._class, self._union, self._union]
        return self._random.choice(makers)(depth - 1)

    def _scalar(self, depth):
        annotation, values = self._random.choice(SCALARS)
        return Kind(annotation, lambda left: self._random.choice(values))

    def _nullable(self, depth):
        inner = self.kind(depth)
        return Kind(Optional[inner.annotation], lambda left: self._random.choice([None, inner.make(left)]))  # noqa: UP045

    def _list(self, depth, item=None):
        item = item or self.kind(depth)
        return Kind(list[item.annotation], lambda left: [item.make(left) for _ in range(self._random.randint(0, 2))])

    def _map(self, depth):
        inner = self.kind(depth)

        def make(left):
            return {key: inner.make(left) for key in self._random.sample(NAMES, self._random.randint(0, 2))}

        return Kind(dict[str, inner.annotation], make)

    def _tuple(self, depth):
        first, second = self.kind(depth), self.kind(0)
        return Kind(tuple[first.annotation, second.annotation], lambda left: (first.make(left), second.make(left)))

    def _union(self, depth):
        random = self._random
        style = random.choice(["classes", "classes", "tagged", "discriminated", "lists", "mixed"])
        # The branches draw their fields from one small pool, so that they are often alike.
        pool = [self.kind(depth), self.kind(0)]
        is_tagged = style in ("tagged", "discriminated")
        branches = [self._class(depth, pool, is_tagged=is_tagged) for _ in range(random.randint(2, 3))]
        if style == "lists":
            branches = [self._list(depth, branch) for branch in branches]
        if style == "mixed":
            branches[random.randrange(2)] = self.kind(depth)
        annotation = functools.reduce(operator.or_, [branch.annotation for branch in branches])
        if style == "discriminated":
            annotation = Annotated[annotation, Field(discriminator="kind")]
        elif style == "classes" and random.random() < 0.2:
            annotation = Annotated[annotation, Field(union_mode="left_to_right")]
        return Kind(annotation, lambda left: random.choice(branches).make(left))

    def _class(self, depth, pool=None, *, is_tagged=False):
        random = self._random
        self._classes += 1
        name = f"Class{self._classes}"
        pool = pool or [self.kind(depth), self.kind(0)]
        kinds = {key: random.choice(pool) for key in random.sample(NAMES, random.randint(0, 3))}
        fields = {key: self._field(key, kind) for key, kind in kinds.items()}
        if is_tagged:
            fields["kind"] = (Literal[name], name)
        is_recursive = random.random() < 0.1
        if is_recursive:
            fields["next"] = (Optional[name], None)  # noqa: UP045
        config = ConfigDict(extra=random.choice(["ignore", "ignore", "forbid"]))
        model = create_model(name, __doc__=f"<{name}>", __config__=config, **fields)

        def make(left):
            values = {model.model_fields[key].alias or key: kind.make(left) for key, kind in kinds.items()}
            if is_recursive and left:
                values["next"] = make(left - 1)
            return model.model_construct(**values)

        return Kind(model, make)

    def _field(self, key, kind):
        alias = self._random.choice([None, None, None, key.upper()])
        match self._random.choice(["required", "required", "default", "none"]):
            case "default":
                default = kind.make(0)
                return kind.annotation, Field(default_factory=lambda: default, alias=alias)
            case "none":
                return Optional[kind.annotation], Field(None, alias=alias)  # noqa: UP045
        return kind.annotation, Field(alias=alias)


def members_of(value):
    """The values directly inside a value. Of a model, only those that were set."""
    if isinstance(value, BaseModel):
        return [getattr(value, name) for name in value.model_fields_set]
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else []


_STRINGS = ["a", "7", "1.50", "2031-03-04", "2031-03-04T09:30:00"]
_STRINGS_BY_HINT = {"YYYY-MM-DDT": ["2031-03-04T09:30:00"], "YYYY-MM-DD": ["2031-03-04"], "plain decimal": ["1.50"]}


def random_reply(root, random, schema=None, depth=0):
    """A random value for a schema that `simplify` made. It follows the schema alone, as a server's grammar would."""
    schema = root if schema is None else schema

    def inner(subschema):
        return random_reply(root, random, {} if subschema is True else subschema, depth + 1)

    if "$ref" in schema:
        return inner(root["$defs"][schema["$ref"].rpartition("/")[2]])
    if "anyOf" in schema:
        # Null comes last, and ends a recursion.
        branch = random.choice(schema["anyOf"]) if depth < 12 else schema["anyOf"][-1]
        return inner({"description": schema.get("description", "")} | branch)
    if "enum" in schema:
        return random.choice(schema["enum"])
    match schema.get("type"):
        case "object":
            keys = [key for key in schema["properties"] if key in schema["required"] or random.random() < 0.5]
            reply = {key: inner(schema["properties"][key]) for key in keys}
            if schema["additionalProperties"] is not False and not schema["properties"]:
                reply |= {key: inner(schema["additionalProperties"]) for key in random.sample(NAMES, 2)[: depth % 3]}
            return reply
        case "array" if "prefixItems" in schema:
            return [inner(item) for item in schema["prefixItems"]]
        case "array" if "A mapping" in schema.get("description", ""):
            pairs = [inner(schema["items"]) for _ in range(random.randint(0, 2))]
            return list({pair["key"]: pair for pair in pairs}.values())
        case "array":
            return [inner(schema["items"]) for _ in range(random.randint(0, 2))]
        case "string":
            hinted = (texts for hint, texts in _STRINGS_BY_HINT.items() if hint in schema.get("description", ""))
            return random.choice(next(hinted, _STRINGS))
        case "integer" | "number":
            return random.choice([1, 7])
        case "boolean":
            return random.random() < 0.5
    return None
