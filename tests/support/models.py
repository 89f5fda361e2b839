"""Types and replies that the client's, the wrapper's and the CLI's tests share."""

from typing import Literal

from pydantic import BaseModel, field_validator


class Hero(BaseModel):
    name: str
    armor: Literal["leather", "plate"]

    @field_validator("name")
    @classmethod
    def capitalised(cls, name):
        if not name[:1].isupper():
            raise ValueError("a name starts with a capital")
        return name


class Line(BaseModel):
    item: str
    quantity: int


class Order(BaseModel):
    lines: list[Line]


HERO = Hero(name="Ada", armor="plate")
GOOD = '{"name": "Ada", "armor": "plate"}'
WRONG_ENUM = '{"name": "Ada", "armor": "silk"}'
FAILS_VALIDATOR = '{"name": "ada", "armor": "plate"}'

#: Strict servers take neither an optional key nor a map, so this schema's wire shape differs from the caller's.
STOCK = {
    "type": "object",
    "properties": {
        "note": {"type": "string"},
        "counts": {"type": "object", "additionalProperties": {"type": "integer"}},
    },
    "required": ["counts"],
}
STOCK_VALUE = {"counts": {"bolt": 12, 'nut "M3"': 40}}
