"""jsonrail, instructor and langextract on one llama-server, with the same requests and the same four examples.

python -m tests.benchmarks.evidence_peers [--model ID] [--rows N]
"""

import argparse
import json
import tempfile
from contextlib import suppress
from pathlib import Path

import anyio
from pydantic import Field, create_model

from jsonrail import Client, Remote
from tests.benchmarks import evidence_data as data
from tests.benchmarks.evidence import SETTINGS, Cached, extract, print_unmarked, values_of
from tests.support import needs, servers


def with_jsonrail(server, rows):
    """Quoted fields are asked for in the same words as unmarked ones, so each reply is generated once for both."""

    async def run(folder):
        remote = Remote(server.model, base_url=server.base_url)
        client = Client(Cached(remote, Path(folder)), temperature=0, **SETTINGS)
        print_unmarked(rows, [(await extract(client, [row], examples=True))[0] for row in rows])
        results = await extract(client, rows, examples=True, quoted=True)
        await remote.aclose()
        return values_of(results)

    with tempfile.TemporaryDirectory() as folder:
        return anyio.run(run, folder)


def with_instructor(server, rows):
    import instructor
    import openai
    from instructor.core import IncompleteOutputException, InstructorRetryException

    client = instructor.from_openai(
        openai.OpenAI(base_url=server.base_url, api_key="none"), instructor.Mode.JSON_SCHEMA
    )
    values = []
    for row in rows:
        fields = {
            name: (str | None, Field(description=each["description"]))
            for name, each in row.schema["properties"].items()
        }
        model = create_model(row.intent, __doc__=row.schema["description"], **fields)
        # In this mode instructor sends the schema only as a constraint, so the prompt shows it.
        messages = [{"role": "system", "content": f"{row.task}\n\n{json.dumps(row.schema)}"}]
        for example in row.examples:
            messages.append({"role": "user", "content": example.text})
            messages.append({"role": "assistant", "content": json.dumps(example.value, ensure_ascii=False)})
        messages.append({"role": "user", "content": row.text})
        values.append({})
        with suppress(InstructorRetryException, IncompleteOutputException):
            settings = {"model": server.model, "temperature": 0, "max_tokens": SETTINGS["max_tokens"]}
            values[-1] = client.chat.completions.create(
                messages=messages, response_model=model, **settings
            ).model_dump()
    return values


def with_langextract(server, rows):
    """Of each class, the first extraction that langextract places in the text counts."""
    import langextract as lx

    settings = {"base_url": server.base_url, "api_key": "none", "temperature": 0, "max_output_tokens": 400}
    config = lx.factory.ModelConfig(model_id=server.model, provider="OpenAILanguageModel", provider_kwargs=settings)
    values = []
    for row in rows:
        classes = [f"{name}: {each['description']}" for name, each in row.schema["properties"].items()]
        prompt = "\n".join([f"{row.task} Use exact text, in order of appearance. The classes are:", *classes])
        examples = [
            lx.data.ExampleData(
                example.text,
                [
                    lx.data.Extraction(name, example.fields[name])
                    for name in sorted(example.spans, key=example.spans.get)
                ],
            )
            for example in row.examples
        ]
        document = lx.extract(row.text, prompt, examples, config=config, show_progress=False)
        placed = [each for each in document.extractions if each.char_interval]
        values.append({each.extraction_class: each.extraction_text for each in reversed(placed)})
    return values


CONTENDERS = {"jsonrail": with_jsonrail, "instructor": with_instructor, "langextract": with_langextract}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=needs.MODEL, help="a SmolLM2 model")
    parser.add_argument("--rows", type=int, default=21)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    arguments = parser.parse_args()
    rows = data.requests("report", arguments.rows)
    with servers.run_llama_server(arguments.model, slots=1, context=4096) as server:
        for name in arguments.only:
            values = CONTENDERS[name](server, rows)
            print(
                f"{name}: F1 {data.f1(rows, values):.3f}, {data.not_in_text(rows, values)} values not in the text",
                flush=True,
            )


if __name__ == "__main__":
    main()
