"""Checks the hosted models that the manual, the examples and the source name against their vendors' lists."""

import inspect
import re
from typing import get_args

from anthropic._data.deprecated_models import DEPRECATED_MODELS
from anthropic.types import Model
from openai.types.shared import chat_model

from tests.support.release import ROOT

NAME = re.compile(r"\bgpt-\d[\w.-]*\w|\bgpt-\d\b|\bclaude-[a-z]+(?:-\d+)+")
FILES = ["README.md", "docs/**/*.md", "examples/**/*.py", "sdk/**/*.py"]


def endings():
    """What the vendors say of the end of each model that they list, or `None` if they have announced none."""
    models = dict.fromkeys([*get_args(chat_model.ChatModel), *get_args(get_args(Model)[0])])
    # OpenAI gives its dates only in a docstring, in entries such as `- "a", "b": Announced shutdown date: 2027-04-01.`
    entries = re.findall(r'^- ((?:"[^"]+",?\s*)+):([^.]*)', inspect.getsource(chat_model), re.MULTILINE)
    assert entries, "The openai package has moved its shutdown dates."
    for names, ending in entries:
        models |= dict.fromkeys(re.findall(r'"([^"]+)"', names), " ".join(ending.split()))
    return models | {name: f"End of life: {day}" for name, day in DEPRECATED_MODELS.items()}


def drift():
    known = endings()
    for path in sorted(path for pattern in FILES for path in ROOT.glob(pattern)):
        if path.name == "changelog.md":  # It names the models to move away from.
            continue
        for name in sorted(set(NAME.findall(path.read_text("utf-8")))):
            if ending := known.get(name, "Its vendor does not list it"):
                yield f"{path.relative_to(ROOT)} names {name}. {ending}."
