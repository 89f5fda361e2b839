"""The contenders of `local_speed`. Each is a context manager that gives a function from cases to reply texts.

A case is a pair of messages and the right value. Where the value is `None`, the reply is free prose.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

import anyio
import httpx

from jsonrail import Client, Local
from tests.local.driving import ask, engine_of, steer, watch
from tests.local.extractions import SCHEMA
from tests.support import servers

BATCH = 16
MAX_TOKENS = 96


@dataclass
class Setup:
    model: str
    device: str
    dtype: str
    #: The weights are random, so the model is made to want each case's right answer.
    replay: bool
    #: The output tokens and the forward passes of each turn, from a contender that can tell.
    counts: list = field(default_factory=list)
    #: A server allocates its cache at the start, for this many requests of this many tokens.
    slots: int = BATCH
    context: int = 512


def is_prose(cases):
    return all(value is None for _, value in cases)


@contextmanager
def jsonrail(setup):
    local = Local(setup.model, device=setup.device, dtype=setup.dtype, max_batch=BATCH)
    client = Client(local, schema_in_prompt=False, max_tokens=MAX_TOKENS, max_attempts=1)
    engine, scripts = anyio.run(engine_of, local), {}
    if setup.replay:
        tokenizer = _tokenizer(setup)
        steer(engine, lambda prompt, reply: scripts[tuple(prompt)][len(reply) : len(reply) + 1])
    passes = watch(engine.runner)

    async def run(cases):
        if setup.replay:
            for messages, value in cases:
                prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
                scripts[tuple(prompt)] = _script(tokenizer, value)
        passes.clear()
        if is_prose(cases):
            replies = [await ask(local, messages, max_tokens=MAX_TOKENS) for messages, _ in cases]
            setup.counts.append((sum(reply.usage.output_tokens for reply in replies), len(passes)))
            return [reply.text for reply in replies]
        results = await client.map([messages for messages, _ in cases], SCHEMA, concurrency=BATCH)
        good = [result for result in results if not isinstance(result, Exception)]
        setup.counts.append((sum(result.usage.output_tokens for result in good), len(passes)))
        return ["" if isinstance(result, Exception) else result.text for result in results]

    yield lambda cases: anyio.run(run, cases)
    anyio.run(client.aclose)


@contextmanager
def generate(setup):
    """transformers' own loop under llguidance's mask, with one-space separators and padded batches."""
    import llguidance.hf
    import torch
    from llguidance import LLMatcher

    from jsonrail.backends._local.runners._attention import without_cudnn_attention

    model, tokenizer = _model(setup), _tokenizer(setup)
    separators = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    grammar = LLMatcher.grammar_from_json_schema(SCHEMA, overrides=separators)
    start = LLMatcher(llguidance.hf.from_tokenizer(tokenizer, n_vocab=model.config.vocab_size), grammar)

    def run(cases):
        inputs = tokenizer.apply_chat_template(
            [messages for messages, _ in cases], add_generation_prompt=True, padding=True, return_tensors="pt"
        ).to(model.device)
        matchers, width = [start.deep_copy() for _ in cases], inputs["input_ids"].shape[1]
        scripts = [_script(tokenizer, value) for _, value in cases] if setup.replay else []

        def mask(tokens, scores):
            if step := tokens.shape[1] - width:
                for matcher, token in zip(matchers, tokens[:, -1].tolist(), strict=True):
                    if not matcher.is_stopped():
                        matcher.consume_token(token)
            if scripts:
                scores[range(len(scripts)), [script[min(step, len(script) - 1)] for script in scripts]] = 1000
            allowed = bytearray().join(matcher.compute_logit_bias() for matcher in matchers)
            allowed = torch.frombuffer(allowed, dtype=torch.uint8).to(scores.device).view(scores.shape)
            return scores.masked_fill(allowed == 0, -torch.inf)

        processors = [] if is_prose(cases) else [mask]
        # cuDNN's attention would build a plan for each new length, which is unfair to `generate`.
        with without_cudnn_attention():
            output = model.generate(**inputs, logits_processor=processors, do_sample=False, max_new_tokens=MAX_TOKENS)
        replies = output[:, width:]
        setup.counts.append((int((replies != tokenizer.pad_token_id).sum()), replies.shape[1]))
        return tokenizer.batch_decode(replies, skip_special_tokens=True)

    yield run


@contextmanager
def outlines(setup):
    import outlines
    from outlines.inputs import Chat

    model = outlines.from_transformers(_model(setup), _tokenizer(setup))
    constrained = outlines.Generator(model, outlines.types.JsonSchema(json.dumps(SCHEMA)))
    free = outlines.Generator(model)

    def run(cases):
        generator = free if is_prose(cases) else constrained
        chats = [Chat(list(messages)) for messages, _ in cases]
        return generator.batch(chats, do_sample=False, max_new_tokens=MAX_TOKENS)

    yield run


@contextmanager
def llama_server(setup):
    context = setup.slots * setup.context
    with servers.run_llama_server(setup.model, slots=setup.slots, context=context) as server, _http(server) as run:
        yield run


@contextmanager
def ollama(setup):
    with servers.run_ollama(setup.model, slots=setup.slots) as server, _http(server) as run:
        yield run


CONTENDERS = {each.__name__: each for each in (jsonrail, generate, outlines, llama_server, ollama)}


@contextmanager
def _http(server):
    form = {"type": "json_schema", "json_schema": {"name": "customer", "schema": SCHEMA}}
    body = {"model": server.model, "temperature": 0, "max_tokens": MAX_TOKENS}
    with (
        httpx.Client(base_url=server.base_url, timeout=300, trust_env=False) as http,
        ThreadPoolExecutor(BATCH) as pool,
    ):

        def post(case):
            request = {**body, "messages": case[0]}
            if not is_prose([case]):
                request["response_format"] = form
            response = http.post("/chat/completions", json=request).raise_for_status()
            return response.json()["choices"][0]["message"]["content"]

        yield lambda cases: list(pool.map(post, cases))


def _model(setup):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(setup.model, dtype=setup.dtype).to(setup.device)


def _tokenizer(setup):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(setup.model, padding_side="left")


def _script(tokenizer, value):
    return [*tokenizer.encode(json.dumps(value), add_special_tokens=False), tokenizer.eos_token_id]
