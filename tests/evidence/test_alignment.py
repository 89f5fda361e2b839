"""Matching tokens to the values of a reply."""

import json
import random
import re
from itertools import pairwise

import pytest

from jsonrail._evidence._alignment import logprobs_by_pointer
from jsonrail.backends import TokenLogprob

TEXT = '{"city": "São Paulo 北京", "n": 12}'
POSITIONS = {"/city": (9, 23), "/n": (30, 32)}
HEAD, MIDDLE, TAIL = ['{"', "city", '":'], [",", ' "', "n", '":', " "], ["}"]
CITY = [' "', "São", " Paulo", " 北", "京", '"']


def reply(city=CITY, before=(), after=(), middle=MIDDLE):
    """Each token of the city has a logprob of -1, those of the number -2, and all others -100."""
    parts = [(before, -100), (HEAD, -100), (city, -1), (middle, -100), (["1", "2"], -2), (TAIL, -100), (after, -100)]
    return [TokenLogprob(token, logprob) for tokens, logprob in parts for token in tokens]


@pytest.mark.parametrize(
    "city",
    [
        CITY,
        [' "', b"S\xc3", b"\xa3o", " Paulo ", b"\xe5\x8c", b"\x97\xe4\xba\xac", '"'],
        [' "', "São", " Paulo ", "", "北", "", "京", '"'],
        [' "', "São", " Paulo ", "\ufffd", "\ufffd", "京", '"'],
        [' "', "São", " Paulo ", "\\xe5\\x8c", "bytes:\\x97", "京", '"'],
        ['Ġ"', "SÃ£o", "ĠPaulo", "ĠåĮĹ", "äº¬", '"'],
        ['▁"', "São", "▁Paulo", "▁北", "<0xE4>", "<0xBA>", "<0xAC>", '"'],
    ],
    ids=["whole", "bytes", "empty", "replaced", "escaped", "byte-level BPE", "SentencePiece"],
)
@pytest.mark.parametrize("after", [[], ["<|im_end|>"], ["<｜end▁of▁sentence｜>"], [""], ["\n", "</s>"]])
def test_tokens_are_matched_however_they_are_spelt(city, after):
    found = logprobs_by_pointer(reply(city, after=after), TEXT, "", POSITIONS)
    assert found == {"/city": [-1] * len(city), "/n": [-2, -2]}


@pytest.mark.parametrize("shown", [True, False])
def test_a_draft_in_the_reasoning_is_not_taken_for_the_answer(shown):
    reasoning = ["Maybe ", *HEAD, *CITY, *MIDDLE, "12", *TAIL, " will do."]
    tokens = reply(before=["<think>", *reasoning, "</think>"])
    found = logprobs_by_pointer(tokens, TEXT, "".join(reasoning) if shown else "", POSITIONS)
    assert found == {"/city": [-1] * 6, "/n": [-2, -2]}


def test_tokens_of_the_reasoning_alone_give_nothing():
    tokens = reply(before=["Maybe "])
    assert logprobs_by_pointer(tokens, TEXT, "Maybe " + TEXT, POSITIONS) == {}


@pytest.mark.parametrize("missing", ["京", " Paulo"])
def test_a_gap_costs_only_the_value_that_it_is_in(missing):
    tokens = reply([token for token in CITY if token != missing])
    assert logprobs_by_pointer(tokens, TEXT, "", POSITIONS) == {"/n": [-2, -2]}


def test_tokens_of_another_text_give_nothing():
    assert logprobs_by_pointer(reply(middle=[", ", '"count": ']), TEXT, "", POSITIONS) == {}


def test_a_label_in_a_script_that_the_tokens_misspell_gets_them_all():
    tokens = [TokenLogprob("\ufffd", -1), TokenLogprob("\ufffd", -2), TokenLogprob("<|im_end|>", -3)]
    assert logprobs_by_pointer(tokens, "好", "", {"": (0, 1)}) == {"": [-1, -2]}


def test_no_gap_gives_a_value_the_tokens_of_another():
    rng = random.Random(0)
    aligned = 0
    for _ in range(500):
        text = json.dumps([{rng.choice("ab"): rng.choice([1, 11, "a", "a a"])} for _ in range(5)])
        values = [match.span(1) for match in re.finditer(r': (\d+|"[^"]*")', text)]
        positions = {f"/{index}": span for index, span in enumerate(values)}
        cuts = sorted({0, len(text), *rng.sample(range(len(text)), len(text) // 2)})
        spans = list(pairwise(cuts))
        kept = [span for span in spans if rng.random() > 0.06]
        # A token's logprob tells its place.
        tokens = [TokenLogprob(text[start:end], -start) for start, end in kept]
        for pointer, logprobs in logprobs_by_pointer(tokens, text, "", positions).items():
            low, high = positions[pointer]
            own = {-start for start, end in spans if start < high and end > low}
            visible = {-start for start, end in spans if start < high and end > low and text[start:end].strip()}
            assert visible <= set(logprobs) <= own
            aligned += 1
    assert aligned > 1500
