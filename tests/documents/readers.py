"""Scripted models that read what they are shown without fault, within a context and a length of reply."""

import json
import re

from jsonrail.backends import JsonSchema
from jsonrail.testing import Reply

WARN_KEYS = ["notice", "effective", "received", "company", "city", "employees", "kind"]


def object_of(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def list_of(**properties):
    return {"type": "array", "items": object_of(**properties)}


TEXT, NUMBER = {"type": "string"}, {"type": "number"}
WARN_SCHEMA = object_of(rows=list_of(**dict.fromkeys(WARN_KEYS, TEXT)))


def shown(request):
    """The text of the last message of a request."""
    content = request.messages[-1]["content"]
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def reader(extract, *, context=None, reply=None):
    """A step of a ScriptedBackend. `extract` turns text into data, of which the fields that are asked for are given."""

    def answer(request):
        tokens = len(json.dumps(request.messages, ensure_ascii=False)) // 4
        if context and tokens > context:
            error = f"This model's maximum context length is {context} tokens. However, you requested {tokens} tokens."
            return Reply(status=400, error=error)
        data = extract(shown(request))
        if isinstance(request.constraint, JsonSchema):
            data = as_asked(data, request.constraint.schema, request.constraint.schema)
        text = json.dumps(data)
        room = 4 * min(reply or len(text), context - tokens if context else len(text))
        return Reply(text[:room], chunk=200, finish="length" if len(text) > room else "stop")

    return answer


def as_asked(data, schema, root):
    """Give an object just the keys that a schema has, with null or an empty list for what the data lacks."""
    if "$ref" in schema:
        schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    if "anyOf" in schema:
        return as_asked(data, schema["anyOf"][0], root) if data is not None else None
    if "items" in schema:
        return [as_asked(item, schema["items"], root) for item in data or ()]
    if "properties" in schema and data is not None:
        return {key: as_asked(data.get(key), member, root) for key, member in schema["properties"].items()}
    return data


def warn_rows(rows):
    """Return what extracts the labelled rows of the WARN report from any text that has their lines."""
    by_words = {tuple(" ".join(row.values()).split()): row for row in rows}

    def extract(text):
        lines = (tuple(line.split()) for line in re.findall(r"^[\d/]{10}\s.*", text, re.M))
        return {"rows": [by_words[words] for words in lines if words in by_words]}

    return extract
