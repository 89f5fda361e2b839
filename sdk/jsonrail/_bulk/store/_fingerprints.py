"""Short hashes that tell whether a stored record answers the question that is being asked now.

They are part of the stored formats. A change to any of them makes existing files look like those of another job.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence, Set
from functools import cache
from importlib import metadata
from typing import Any

from jsonrail._bulk.store._declarations import declaration_of, name_of
from jsonrail._calls.prompting._material import Material
from jsonrail._calls.prompting._messages import to_messages
from jsonrail._outputs._json_data import json_data
from jsonrail._outputs._kinds import CompiledOutput, JsonOutput, TaggedOutput
from jsonrail._types._guard_options import Limits
from jsonrail._types._options import Settings, Task
from jsonrail._types._outputs import Choice, Tagged
from jsonrail._types._prompts import Message
from jsonrail.backends._base import Backend

#: These options decide whether a reply is accepted. Raising one can mend an error, but cannot outdate an answer.
_LIMITS = ("max_tokens", "max_attempts", "repair", "coerce")
#: Every option is taken to change the answer unless it is named here, so a new one counts without further ado.
_UNSEEN_BY_THE_MODEL = {*_LIMITS, "limits", "context", "check", "timeouts", "backoff", "on_attempt", "calibration"}
#: The only options that format 2 took note of. In every format, a task's key includes just these.
OPTIONS_OF_FORMAT_2 = frozenset(
    ("system", "examples", "source", "temperature", "top_p", "seed", "reasoning", "extra_body", "evidence", "samples")
)
#: The keywords whose lists are often made from a set, and then have another order in each process.
_UNORDERED_KEYWORDS = ("enum", "required", "default", "examples")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:24]


# The input


def input_digest(task: Task, messages: Sequence[Message] | None) -> str:
    """Identify an input by its content and not by its position, so that the inputs may be edited between runs."""
    task_id = json_data(task.id, skip_unset=False)
    if messages is None:
        # The input cannot be used, perhaps because of its options.
        return digest([task_id, None])
    # A file counts by what it holds.
    content: Any = task.prompt if isinstance(task.prompt, str) else messages
    if material := Material.of(task.prompt):
        # Messages do not have the pictures of a long scan. A text file counts as it did when it was read as a string.
        scans = [page.digest for page in material.contents.scans]
        content = [messages, scans] if scans else messages[0]["content"]
        content = content.replace("\r\n", "\n") if isinstance(content, str) else content
    own = {name: value for name, value in option_digests(task.options).items() if name in OPTIONS_OF_FORMAT_2}
    return digest([task_id, content, own] if own else [task_id, content])


# The model and the options


def asked_of(backend: Backend, settings: Settings) -> dict[str, str]:
    """Return the model's name, and a digest for each option that can change an answer and is not at its default."""
    defaults = vars(Settings())
    seen = {name: value for name, value in vars(settings).items() if name not in _UNSEEN_BY_THE_MODEL}
    options = {name: value for name, value in seen.items() if value != defaults[name]}
    options |= {f"the backend's {name}": value for name, value in backend.options.items()}
    return {"model": str(backend.model or backend.name), **option_digests(options)}


def option_digests(options: Mapping[str, Any]) -> dict[str, str]:
    values = {name: value for name, value in options.items() if name not in _UNSEEN_BY_THE_MODEL and value is not None}
    if isinstance(second := values.get("escalate"), Backend):
        values["escalate"] = str(second.model or second.name)
    elif isinstance(second, str):
        values["escalate"] = second.partition(":")[2].strip() or second
    if options.get("calibration"):
        values["evidence"] = True
    # Only a list of examples is hashed. Anything else picks them from a pool, which may grow while a job goes on.
    if not isinstance(values.get("examples", ()), Sequence):
        values["examples"] = type(values["examples"]).__name__
    elif "examples" in values:
        values["examples"] = [(to_messages(prompt), answer) for prompt, answer in values["examples"]]
    return {name: digest(json_data(value, skip_unset=False))[:12] for name, value in values.items()}


def holds_a_set(value: Any) -> bool:
    """Format 2 hashed a set in the order that one process gave it, so no other can arrive at the same digest."""
    if isinstance(value, Mapping):
        return any(map(holds_a_set, value.values()))
    if isinstance(value, list | tuple):
        return any(map(holds_a_set, value))
    if hasattr(type(value), "__pydantic_fields__") or dataclasses.is_dataclass(type(value)):
        return holds_a_set(getattr(value, "__dict__", {}))
    return isinstance(value, Set)


def limits_of(settings: Settings) -> dict[str, int | None]:
    return {name: getattr(settings, name) for name in _LIMITS} | dataclasses.asdict(settings.limits or Limits())


def has_a_higher_limit(settings: Settings, earlier: Mapping[str, int | None]) -> bool:
    """A `None` is left to the server, so it may be higher or lower than any number."""
    pairs = [(now, earlier.get(name, now)) for name, now in limits_of(settings).items()]
    return any(now != then and (now is None or then is None or now > then) for now, then in pairs)


# The output


def shown_key(compiled: CompiledOutput) -> str:
    """Identify an output by all that the model is shown of it."""
    output = compiled.output
    if isinstance(compiled, TaggedOutput):
        tags = [[tag.begin, shown_key(span), tag.end] for tag, span in zip(output.tags, compiled.spans, strict=True)]
        return digest([tags, output.triggers, output.at_least_one, output.stop_after_first])
    if isinstance(output, Choice):
        return digest(sorted(output.options))
    return digest(_canonical(compiled.schema) if isinstance(compiled, JsonOutput) else name_of(output))


def _canonical(schema: Any, *, ordered: bool = True) -> Any:
    """Keep the order of properties, in which the model writes them, and drop any order that may be a set's."""
    if isinstance(schema, Mapping):
        return {
            key: [[name, _canonical(inner)] for name, inner in part.items()]
            if key == "properties" and isinstance(part, Mapping)
            else _canonical(part, ordered=ordered and key not in _UNORDERED_KEYWORDS)
            for key, part in schema.items()
        }
    if isinstance(schema, Sequence | Set) and not isinstance(schema, str):
        items = [_canonical(item, ordered=ordered) for item in schema]
        return items if ordered and not isinstance(schema, Set) else sorted(items, key=digest)
    return schema


@cache
def libraries() -> str:
    """Name the releases that turn a type into what the model is shown. Others may show the same type in other words."""
    found = [next(iter(metadata.distributions(name=name)), None) for name in ("jsonrail", "pydantic")]
    return " ".join(f"{package.name}-{package.version}" for package in found if package)


def declared_key(output: Any) -> str:
    """Identify an output by its declarations, which miss some of what the model is shown but outlast an upgrade."""
    if isinstance(output, Tagged):
        return digest([[tag.begin, declared_key(tag.schema), tag.end] for tag in output.tags])
    return digest(declaration_of(output))


def key_of_format_1(output: Any) -> str:
    return digest(name_of(output))
