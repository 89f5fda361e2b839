"""Two keys that validation makes equal must not cost a value."""

from collections import defaultdict
from datetime import date
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints

from jsonrail import Guard, InvalidOutput


class Tidied(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    names: dict[str, str]


class Strict(BaseModel, strict=True):
    visits: dict[int, date]


def read(output, text):
    guard = Guard(output)
    guard.feed(text)
    return guard.finish()


@pytest.mark.parametrize(
    ("output", "text", "pointer"),
    [
        (dict[int, str], '{"1": "a", "01": "b"}', ""),
        (list[dict[float, str]], '[{"1": "a"}, {"1": "a", "1.0": "b"}]', "/1"),
        (defaultdict[int, str], '{"1": "a", "01": "b"}', ""),
        (dict[Annotated[str, StringConstraints(to_lower=True)], int], '{"A": 1, "a": 2}', ""),
        (dict[Annotated[str, AfterValidator(str.title)], int], '{"ada": 1, "ADA": 2}', ""),
        (Tidied, '{"names": {"a": "x", "a ": "y"}}', "/names"),
    ],
)
def test_keys_that_become_equal_are_an_error(output, text, pointer):
    with pytest.raises(InvalidOutput, match="Two keys both stand for") as caught:
        read(output, text)
    assert caught.value.pointer == pointer


def test_distinct_keys_are_converted_as_before():
    value = read(Strict, '{"visits": {"1": "2024-03-05", "2": "2024-03-06"}}')
    assert value == Strict(visits={1: date(2024, 3, 5), 2: date(2024, 3, 6)})
