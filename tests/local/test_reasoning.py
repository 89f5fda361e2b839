"""Where the answer starts under real chat templates, which come with the package trl, and how reasoning is sampled."""

import json
import shutil
from importlib.metadata import distribution
from importlib.util import find_spec

import pytest
import torch
from transformers import AutoTokenizer

from jsonrail import Choice
from jsonrail.backends import Request
from jsonrail.backends._local.decoding._prompt import PromptBuilder
from jsonrail.backends._local.decoding._sampling import pick_tokens
from jsonrail.backends._local.decoding._step import PickRequest
from tests.local.conftest import Bench
from tests.local.driving import ask_now
from tests.local.tiny import save_tiny
from tests.support import needs

YES_OR_NO = Choice("yes", "no")
HARMONY = ["<|start|>", "<|message|>", "<|end|>", "<|channel|>"]
OTHER_MARKS = ["<|channel>", "<channel|>", "[THINK]", "[/THINK]", "<|eom|>"]
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"


def real_template(name):
    if not find_spec("trl"):
        pytest.skip("needs the chat templates of trl: pip install --no-deps trl")
    return distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text("utf-8")


@pytest.fixture(scope="module")
def benches(tmp_path_factory):
    """Two engines: one whose tokenizer has the models' marks as tokens, and one that spells them as ordinary text."""
    made = {}
    for has_marks in (True, False):
        tokenizer = AutoTokenizer.from_pretrained(needs.MODEL)
        if has_marks:
            tokenizer.add_tokens(["<think>", "</think>"])
            tokenizer.add_tokens(HARMONY + OTHER_MARKS, special_tokens=True)
        made[has_marks] = Bench(save_tiny(tmp_path_factory.mktemp("tiny"), tokenizer), reasoning_tokens=12), tokenizer
    return made


@pytest.fixture
def bench_for(benches):
    def with_template(name, has_marks=True):
        bench, tokenizer = benches[has_marks]
        tokenizer.chat_template = real_template(name)
        bench.engine._prompt_builder = PromptBuilder(tokenizer, bench.vocabulary, 1024, "It has no tower.")
        return bench

    return with_template


def converse(bench, wanted, **settings):
    """Have the model want this text. Returns the reply, and all that the model read before it picked its answer."""
    bench.script, bench.second = bench.vocabulary.encode_with_special(wanted.encode()), []
    generations, submit = [], bench.engine.submit
    bench.engine.submit = lambda generation, images: generations.append(generation) or submit(generation, images)
    try:
        reply = ask_now(bench.local, "Is it raining?", YES_OR_NO, **settings)
    finally:
        del bench.engine.submit
    return reply, bench.vocabulary.decode(generations[0].tokens).decode().removesuffix(reply.text)


@pytest.mark.parametrize(
    ("template", "effort", "wanted", "before_answer"),
    [
        ("gptoss", None, "analysis<|message|>Hm<|end|>", f"assistant{ANALYSIS}Hm<|end|><|start|>assistant{FINAL}"),
        ("qwen3", None, "<think>Hm</think>", "assistant\n<think>Hm</think>\n\n"),
        ("qwen3_5_think", None, "Hm</think>", "assistant\n<think>\nHm</think>\n\n"),
        ("qwen3_5_nothink", "low", "Hm</think>", "assistant\n<think>\nHm</think>\n\n"),
        ("qwen3_8", "high", "Hm</think>", "assistant\n<think>\nHm</think>\n\n"),
        ("deepseek_r1_distill", None, "Hm</think>", "<think>\nHm</think>\n\n"),
        ("deepseekv3_v5", "medium", "Hm</think>", "<think>Hm</think>\n\n"),
        ("glm4moe", None, "\n<think>Hm</think>", "<|assistant|>\n<think>Hm</think>\n"),
        ("glm4_7", None, "Hm</think>", "<|assistant|><think>Hm</think>"),
        ("gemma4_v10", "high", "<|channel>thoughtHm<channel|>", "model\n<|channel>thoughtHm<channel|>"),
        ("mistral_medium_3_5", "low", "[THINK]Hm[/THINK]", "[/INST][THINK]Hm[/THINK]"),
    ],
)
def test_the_answer_starts_where_the_template_has_it_after_reasoning(
    bench_for, template, effort, wanted, before_answer
):
    reply, read = converse(bench_for(template), wanted, reasoning=effort)
    assert read.endswith(before_answer)
    assert reply.reasoning == "Hm"
    assert reply.text in ("yes", "no")


@pytest.mark.parametrize(
    ("template", "before_answer"),
    [
        ("gptoss", f"<|start|>assistant{FINAL}"),
        ("qwen3", "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3_thinking_2507", "assistant\n<think>\n</think>\n\n"),
        ("deepseekv3_v5", "</think>"),
        ("gemma4_v10", "model\n<|channel>thought\n<channel|>"),
        ("mistral_medium_3_5", "[/INST]"),
    ],
)
def test_reasoning_can_be_switched_off(bench_for, template, before_answer):
    reply, read = converse(bench_for(template), "<think>Hm", reasoning="none")
    assert read.endswith(before_answer)
    assert reply.reasoning == ""


@pytest.mark.parametrize("wanted", ["final<|message|>no", "commentary"])
def test_gpt_oss_answers_in_its_final_channel_without_reasoning_too(bench_for, wanted):
    reply, read = converse(bench_for("gptoss"), wanted)
    assert read.endswith(f"raining?<|end|><|start|>assistant{FINAL}")
    assert (reply.reasoning, reply.usage.reasoning_tokens) == ("", 0)


def test_gpt_oss_is_led_to_its_final_channel_when_the_budget_is_spent(bench_for):
    _, read = converse(bench_for("gptoss"), "analysis<|message|>" + " so" * 50)
    assert read.endswith(f" so so<|end|><|start|>assistant{FINAL}")


def test_channels_with_unknown_marks_are_learnt_from_the_template(tmp_path, new_bench):
    tokenizer = AutoTokenizer.from_pretrained(needs.MODEL)
    tokenizer.add_tokens(["<|message_model|>", "<|content_thinking|>", "<|content_text|>", "<|end_message|>"], True)
    tokenizer.chat_template = real_template("inkling")
    bench = new_bench(save_tiny(tmp_path, tokenizer))
    reply, read = converse(bench, "<|content_thinking|>Hm<|end_message|>")
    assert reply.reasoning == "Hm"
    assert read.endswith("Hm<|end_message|><|message_model|><|content_text|>")
    assert converse(bench, "no")[1].endswith("<|message_model|><|content_text|>")


@pytest.mark.parametrize("after", ["", "\n\nno", '"'])
def test_marks_may_be_ordinary_text(bench_for, after):
    reply, read = converse(bench_for("olmo3_think", has_marks=False), f"1 </ 2.</think>{after}")
    assert read.endswith("assistant\n<think>1 </ 2.</think>\n\n")
    assert reply.reasoning == "1 </ 2."


@pytest.mark.parametrize("template", ["llama3_1", "qwen2_5_vl", "gemma3", "olmo3_instruct", "llava_next", "smolvlm"])
def test_a_model_that_cannot_reason_sees_the_question_and_answers_at_once(bench_for, template):
    reply, read = converse(bench_for(template, has_marks=False), "<think>Hm", reasoning="high")
    assert "Is it raining?" in read
    assert (reply.reasoning, reply.usage.reasoning_tokens) == ("", 0)


def test_reasoning_is_sampled_as_the_model_recommends_unless_the_caller_has_a_temperature(tmp_path, folder, new_bench):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}<think>")
    recommended = {"do_sample": True, "temperature": 0.6, "top_p": 0.95, "top_k": 20}
    (tmp_path / "generation_config.json").write_text(json.dumps(recommended))
    bench = new_bench(tmp_path, reasoning_tokens=12)

    def first_pick(**settings):
        pick = bench.engine.prepare(Request([{"content": "Go"}], YES_OR_NO, **settings)).plan(None).picks[0].request
        return pick.temperature, pick.top_p, pick.top_k

    assert first_pick() == (0.6, 0.95, 20)
    assert first_pick(top_p=0.5) == (0.6, 0.5, 20)
    assert first_pick(temperature=0) == (0, 1, None)
    assert first_pick(reasoning="none") == (0, 1, None)
    thoughts = [ask_now(bench.local, "Go", YES_OR_NO, seed=seed).reasoning for seed in (1, 1, 2)]
    assert thoughts[0] == thoughts[1] != thoughts[2]


def test_top_k_limits_only_its_own_row():
    logits = torch.tensor([[1.0, 1.2, 1.1, 0.9]] * 20)
    draws = [number / 10 + 0.05 for number in range(10)]
    picks = pick_tokens(logits, [PickRequest(None, 1, 1, draw, top_k=k) for k in (2, None) for draw in draws])
    assert {pick.token for pick in picks[:10]} == {1, 2}
    assert {pick.token for pick in picks[10:]} == {0, 1, 2, 3}
