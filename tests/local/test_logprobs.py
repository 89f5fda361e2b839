"""Token probabilities: those of a plain forward pass, for tokens that add up to the text."""

import anyio
import pytest
import torch
from transformers import AutoModelForCausalLM

from jsonrail import Choice, Regex
from tests.local.driving import ask, ask_now, record, together
from tests.local.tiny import save_tiny

LONG_LABEL = "a label that is so long that one pass has no room for the logits of all its many forced tokens"
FORM = record(mood={"enum": ["overjoyed", "melancholic"]}, count={"enum": [10, 20]}, note={"const": LONG_LABEL})


def text_of(reply):
    return b"".join(token.token for token in reply.logprobs).decode()


def plain_logprobs(folder, bench, prompt, reply):
    """The log probabilities of the reply's tokens, from one pass of the model as transformers loads it."""
    prompt = bench.engine._prompt_builder.build([{"role": "user", "content": prompt}]).tokens
    tokens = [bench.vocabulary.find(token.token) for token in reply.logprobs]
    with torch.inference_mode():
        logits = AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([prompt + tokens])).logits[0]
    return logits[len(prompt) - 1 : -1].log_softmax(dim=1)[range(len(tokens)), tokens].tolist()


@pytest.mark.parametrize("settings", [{}, {"temperature": 0.5, "top_p": 0.9, "seed": 1}])
@pytest.mark.parametrize(
    "constraint", [None, Regex("([01]{3} ){4}end"), Choice("overjoyed", "sad"), Choice(LONG_LABEL)]
)
def test_probabilities_are_those_before_the_mask_and_the_temperature(bench, folder, constraint, settings):
    for _ in ("computed", "from the prefix cache"):
        reply = ask_now(bench.local, "000 001 010", constraint, logprobs=True, max_tokens=30, **settings)
        assert text_of(reply) == reply.text
        expected = plain_logprobs(folder, bench, "000 001 010", reply)
        assert [token.logprob for token in reply.logprobs] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("architecture", ["llama", "mamba"])
def test_forced_tokens_are_scored_in_values_and_certain_in_keys(tmp_path, tokenizer, new_bench, architecture):
    bench = new_bench(save_tiny(tmp_path, tokenizer, architecture))
    reply = ask_now(bench.local, "Go", FORM, logprobs=True)
    assert text_of(reply) == reply.text
    unscored = b""
    for token, expected in zip(reply.logprobs, plain_logprobs(tmp_path, bench, "Go", reply), strict=True):
        if token.logprob == 0:
            unscored += token.token
        else:
            assert token.logprob == pytest.approx(expected, abs=1e-2)
    assert unscored == b'{"mood":", "count": note":"}'


def test_speculation_and_other_requests_change_no_probability(bench):
    def call(prompt):
        return ask(bench.local, prompt, Regex("([01]{3} and ){8}"), logprobs=True)

    prompts = [f"{number} " + "000 and 001 and 010 and 011 and 100 and 101 and 110 and 111 " for number in range(3)]
    bench.engine.runner.step_cost = 0
    plain = [anyio.run(call, prompt).logprobs for prompt in prompts]
    steps = len(bench.passes)
    bench.engine.runner.step_cost = 1e6
    speculated = [anyio.run(call, prompt) for prompt in prompts]
    assert len(bench.passes) - steps < 0.8 * steps
    for replies in (speculated, anyio.run(together, *map(call, prompts))):
        for reply, expected in zip(replies, plain, strict=True):
            assert [token.token for token in reply.logprobs] == [token.token for token in expected]
            assert [token.logprob for token in reply.logprobs] == pytest.approx([t.logprob for t in expected], abs=1e-3)


@pytest.mark.parametrize("written", ['"say "hi" now", "b": 12}', '"x"}', '"a\\/b"\n}', '"🦩 é 語", "b": 12 apples'])
def test_tokens_add_up_to_respelled_text_wherever_the_limit_falls(bench, written):
    bench.wants('{"a": ' + written)
    for limit in range(1, len(bench.script) + 8):
        reply = ask_now(bench.local, written, record(a="string", b={"const": 12}), logprobs=True, max_tokens=limit)
        assert text_of(reply) == reply.text
    assert reply.finish == "stop"
    # The model was sure of its string, however the engine spelled the end of it.
    assert all(token.logprob > -0.01 for token in reply.logprobs[:6])


def test_reasoning_has_no_probabilities(bench, tokenizer):
    opener, closer = tokenizer.convert_tokens_to_ids(["<think>", "</think>"])
    bench.wants(opener, "Hm", closer, '\n\n{"a": 5}')
    reply = ask_now(bench.local, "Go", record(a="integer"), logprobs=True)
    assert (reply.reasoning, reply.text, text_of(reply)) == ("Hm", '{"a": 5}', '{"a": 5}')


def test_no_logits_are_computed_for_probabilities_that_nobody_asked_for(bench):
    reply = ask_now(bench.local, "Go", Choice(LONG_LABEL, "other"))
    assert not reply.logprobs
    assert sum(len(feed.wanted) for feeds in bench.passes for feed in feeds) == 1


@pytest.mark.parametrize("logprobs", [False, True])
def test_samples_of_one_prompt_compute_it_once(bench, logprobs):
    prompt = f"{logprobs}" + " word" * 700
    calls = [ask(bench.local, prompt, Regex("[0-9]{5}"), temperature=1, seed=n, logprobs=logprobs) for n in range(5)]
    replies = anyio.run(together, *calls)
    assert len({reply.text for reply in replies}) > 1
    fed = sum(len(feed.tokens) for feeds in bench.passes for feed in feeds)
    assert fed <= replies[0].usage.input_tokens + 5 * 10
