"""Quotes, reasoning, drafts, sampling and the token limit."""

import json
import shutil
from collections import Counter

import anyio
import pytest
import torch

from jsonrail import Choice, Regex, Tag, Tagged
from jsonrail.backends import JsonSchema, Request
from jsonrail.backends._local.decoding._sampling import pick_tokens
from jsonrail.backends._local.decoding._step import PickRequest
from tests.local.driving import ask, ask_now, record, together
from tests.support.cases import QUOTES

SENTENCES = [
    *QUOTES,
    '"Hello" is a greeting.',
    'He said "stop".',
    'He said "stop."',
    'It is called "Jaws"',
    'Click "Save", then leave.',
    'Say "hi" 5 times.',
    'A word ("smart") or "two"?',
    'The "note": read it.',
    'Er sagte "über" und "ärger".',
]


@pytest.mark.parametrize("sentence", SENTENCES)
def test_a_quote_that_is_meant_as_text_is_escaped(bench, sentence):
    for constraint, form, value in [
        (record(a="string"), '{"a": "%s"}', {"a": sentence}),
        (record(a="string", b="integer"), '{"a": "%s", "b": 1}', {"a": sentence, "b": 1}),
        (JsonSchema({"type": "array", "items": {"type": "string"}}), '["%s", "x"]', [sentence, "x"]),
        (JsonSchema({"type": "string"}), '"%s"', sentence),
    ]:
        bench.wants(form % sentence)
        reply = ask_now(bench.local, sentence, constraint, max_tokens=60)
        assert (reply.text, reply.finish) == (json.dumps(value, ensure_ascii=False), "stop")


@pytest.mark.parametrize("text", ["Jaws", "", "ends with a space ", 'a \\"quoted\\" word', 'one \\" only', "C:\\\\"])
@pytest.mark.parametrize("rest", [', "b": 1}', ',\n  "b": 1}', "}", "\n}", ', "c": 2}'])
def test_a_quote_that_is_meant_to_close_closes(bench, text, rest):
    bench.wants(f'{{"a": "{text}"{rest}')
    last = ask_now(bench.local, 'The film "Jaws" came out.', record(a="string"), max_tokens=40)
    assert last.text == f'{{"a": "{text}"}}'
    reply = ask_now(bench.local, 'The film "Jaws" came out.', record(a="string", b={"const": 1}), max_tokens=40)
    assert reply.text == f'{{"a": "{text}", "b": 1}}'


def test_a_quote_closes_where_the_schema_has_no_room_for_it(bench):
    bench.wants('{"a": "27" monitor"}')
    assert ask_now(bench.local, "Go", record(a={"type": "string", "pattern": "^[0-9]+$"})).text == '{"a": "27"}'


def test_quotes_are_judged_inside_tags_only(bench):
    bench.wants('A "b" c <s>{"a": "say "hi" now"}</s> "d" e')
    reply = ask_now(bench.local, "Go", Tagged(Tag("<s>", record(a="string").schema, "</s>")))
    assert reply.text == 'A "b" c <s>{"a": "say \\"hi\\" now"}</s> "d" e'


@pytest.fixture
def think(tokenizer):
    return tokenizer.convert_tokens_to_ids(["<think>", "</think>"])


def test_a_model_may_reason_before_the_constraint_starts(bench, think):
    bench.wants(think[0], 'So "a" is 5', think[1], '\n\n{"a": 5}')
    reply = ask_now(bench.local, "Go", record(a="integer"))
    assert (reply.reasoning, reply.text, reply.finish) == ('So "a" is 5', '{"a": 5}', "stop")
    assert reply.usage.output_tokens - reply.usage.reasoning_tokens == len(bench.vocabulary.encode(b'{"a": 5}'))


def test_a_reply_that_reasons_can_share_a_step_with_one_under_a_mask(bench):
    masked = PickRequest(bench.vocabulary.mask_of(map(bench.vocabulary.find, (b"a", b"b"))), 0, 1, 0)
    logits = torch.zeros(2, bench.vocabulary.width).index_fill(1, torch.tensor([500]), 50)
    free, bound = pick_tokens(logits, [PickRequest(None, 1, 1, 0.5), masked])
    assert (free.token, bench.vocabulary.pieces[bound.token]) == (500, b"a")


@pytest.mark.parametrize(("max_tokens", "words"), [(None, 11), (16, 7)])
def test_reasoning_ends_at_its_budget_and_leaves_room_to_answer(bench, think, max_tokens, words):
    bench.wants(think[0], " so" * 100)
    reply = ask_now(bench.local, "Go", Choice("yes", "no"), max_tokens=max_tokens)
    assert (reply.reasoning, reply.finish) == (" so" * words, "stop")
    assert reply.text in ("yes", "no")


@pytest.mark.parametrize(("budget", "reasoning"), [(50, "Hm"), (0, "")])
def test_a_template_may_open_the_reasoning(tmp_path, folder, new_bench, think, budget, reasoning):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}<think>\n\n")
    bench = new_bench(tmp_path, reasoning_tokens=budget)
    bench.wants(reasoning, think[1], "\n\n", "no")
    reply = ask_now(bench.local, "Go", Choice("yes", "no"))
    assert (reply.reasoning, reply.text) == (reasoning, "no")


@pytest.mark.parametrize(
    ("effort", "settings", "reasoning"), [(None, "/", "Hm"), ("high", "True/high", "Hm"), ("none", "False/", "")]
)
def test_a_request_sets_the_reasoning_effort(tmp_path, folder, new_bench, think, effort, settings, reasoning):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").write_text("{{ enable_thinking }}/{{ reasoning_effort }}\n")
    bench = new_bench(tmp_path)
    bench.wants(think[0], "Hm", think[1], "\n\n", "no")
    assert ask_now(bench.local, "Go", Choice("yes", "no"), reasoning=effort).reasoning == reasoning
    assert bench.vocabulary.decode(bench.passes[0][0].tokens).decode() == settings


def test_copied_text_takes_few_passes_and_a_miss_is_rolled_back(bench):
    source = "the quick brown fox jumps over the lazy dog and then runs far away into the dark green forest"
    for sentence in (source, source.replace("lazy", "sleepy")):
        bench.passes.clear()
        bench.wants(text := json.dumps({"a": sentence}))
        reply = ask_now(bench.local, f"Copy: {source}.", record(a="string"))
        assert reply.text == text
        assert len(bench.passes) <= reply.usage.output_tokens / 2


def test_a_member_that_the_prompt_names_is_chosen_and_checked_in_one_pass(bench):
    bench.engine.runner.step_cost, passes = 1e6, []
    bench.wants('"basic"')
    for prompt in ("On the basic plan.", "On the cheap plan."):
        bench.passes.clear()
        assert ask_now(bench.local, prompt, JsonSchema({"enum": ["free", "basic"]})).text == '"basic"'
        passes.append(len(bench.passes))
    assert passes[0] == passes[1] - 1


@pytest.mark.parametrize("settings", [{}, {"temperature": 1, "seed": 1}, {"temperature": 1, "top_p": 0.8, "seed": 2}])
def test_drafts_and_company_change_no_reply(bench, settings):
    def call(prompt):
        return ask(bench.local, prompt, Regex("([01]{3} ){8}"), **settings)

    prompts = [f"{number} " + "000 001 010 011 100 101 110 111 " * 3 for number in range(4)]
    bench.engine.runner.step_cost = 0
    plain = [anyio.run(call, prompt).text for prompt in prompts]
    steps = len(bench.passes)
    bench.engine.runner.step_cost = 1e6
    assert [anyio.run(call, prompt).text for prompt in prompts] == plain
    assert len(bench.passes) - steps < 0.8 * steps
    assert [reply.text for reply in anyio.run(together, *map(call, prompts))] == plain


def test_seeds_differ_and_no_seed_is_a_new_one(bench):
    texts = [ask_now(bench.local, "Go", temperature=2, seed=seed, max_tokens=6).text for seed in (0, 0, 1, None, None)]
    assert texts[0] == texts[1]
    assert len(set(texts)) == 4


@pytest.mark.parametrize(
    ("temperature", "top_p", "shares"),
    [
        (0, 1, {1: 1}),
        (1e-30, 1, {1: 1}),
        (1, 1, {1: 0.5, 2: 0.125, 4: 0.375}),
        (0.5, 1, {1: 16 / 26, 2: 1 / 26, 4: 9 / 26}),
        (1, 0.8, {1: 4 / 7, 4: 3 / 7}),
        (1, 0, {1: 1}),
        (float("inf"), 1, {1: 1 / 3, 2: 1 / 3, 4: 1 / 3}),
    ],
)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_samples_follow_the_masked_distribution(temperature, top_p, shares, device):
    logits = torch.tensor([[20.0, 4, 1, 9, 3]], device=device).log().expand(1000, -1)
    answers = pick_tokens(logits, [PickRequest(b"\x16", temperature, top_p, draw / 1000) for draw in range(1000)])
    counts = Counter(answer.token for answer in answers)
    assert {token: count / 1000 for token, count in counts.items()} == pytest.approx(shares, abs=0.002)
    assert {answer.argmax for answer in answers} == {0}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_rows_with_different_needs_keep_their_order(device):
    logits = torch.tensor([[0.0, 9, 1], [0, 9, 1], [0, torch.inf, 1], [0, 1, 0], [5, 0, 1]], device=device)
    asks = [PickRequest(b"\x07", 0, 1, 0)] * 5
    asks[1], asks[3] = PickRequest(b"\x05", 0, 1, 0), PickRequest(None, 1, 1, 0.99)
    assert [pick and pick[:2] for pick in pick_tokens(logits, asks)] == [(1, 1), (2, 1), None, (2, 1), (0, 0)]


@pytest.mark.parametrize("top_p", [0.1005, 0.9005])
def test_top_p_keeps_a_narrow_and_a_wide_nucleus(top_p):
    logits = -torch.arange(1000.0)[None] / 1e6
    (answer,) = pick_tokens(logits, [PickRequest(None, 1, top_p, 1 - 1e-9)])
    assert answer.token == int(top_p * 1000)


def test_the_token_limit_is_exact_wherever_it_falls(bench):
    bench.wants(text := '{"first_long_key": "a "b" c", "second_long_key": 12}')
    constraint, whole = record(first_long_key="string", second_long_key="integer"), text.replace('"b"', r"\"b\"")
    for limit in range(1, len(bench.script) + 1):
        reply = ask_now(bench.local, 'a "b" c 12', constraint, max_tokens=limit)
        assert reply.usage.output_tokens == limit
        assert whole.startswith(reply.text)
        assert reply.finish == ("stop" if reply.text == whole else "length")
    assert reply.finish == "stop"


def test_a_reply_ends_where_the_context_does(bench):
    bench.wants("a" + " a" * 200)
    reply = ask_now(bench.local, " a" * 950)
    assert (reply.finish, reply.usage.total_tokens) == ("length", 1024)


@pytest.mark.anyio
async def test_a_slow_reader_gets_all_that_is_pending_in_one_delta(bench):
    bench.wants(text := "one two three four five six seven eight nine ten")
    stream = bench.local.stream(Request([{"role": "user", "content": "Count"}]))
    deltas = [await anext(stream)]
    while bench.engine._scheduler.running:
        await anyio.sleep(0.01)
    deltas += [delta async for delta in stream]
    assert "".join(delta.text for delta in deltas) == text
    assert len(deltas) <= 2
