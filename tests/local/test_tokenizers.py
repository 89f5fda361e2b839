"""Real tokenizers of each family, on a tiny model that is told what it wants to write."""

import copy
import json
import random
import shutil
from importlib.resources import files

import anyio
import pytest
from transformers import AddedToken, AutoTokenizer, LlamaTokenizer, MistralCommonBackend

from jsonrail import Choice, ConfigError, Regex
from jsonrail.backends import Request
from jsonrail.backends._local.decoding._prompt import PromptBuilder
from jsonrail.backends._local.decoding._turns import TurnTokenizer
from tests.local.conftest import Bench
from tests.local.driving import ask_now, record
from tests.local.tiny import save_tiny, tiny_model
from tests.support import needs

TEXT = "naïve 日本語 🦙 ꙮ\u00a0x"
INST = "{{ bos_token }}{% for m in messages %}[INST] {{ m.content }} [/INST]{% endfor %}"


def mistral_folder(folder, source, name, vocab_size):
    shutil.copy(files("mistral_common") / "data" / source, folder / name)
    tiny_model("mistral", vocab_size).save_pretrained(folder)


def byte_level(folder):
    save_tiny(folder, AutoTokenizer.from_pretrained(needs.MODEL))


def no_template(folder):
    save_tiny(folder, AutoTokenizer.from_pretrained("openai-community/gpt2"), "gpt2", eos_token_id=50256)


def sentencepiece(folder):
    (source := folder / "source").mkdir()
    shutil.copy(files("mistral_common") / "data" / "tokenizer.model.v1", source / "tokenizer.model")
    save_tiny(folder, LlamaTokenizer.from_pretrained(source, chat_template=INST))


def tekken(folder):
    mistral_folder(folder, "tekken_240911.json", "tekken.json", 131072)
    assert isinstance(AutoTokenizer.from_pretrained(folder), MistralCommonBackend)


def converted_tekken(folder):
    (source := folder / "source").mkdir()
    mistral_folder(source, "tekken_240911.json", "tekken.json", 256)
    tokenizer = AutoTokenizer.from_pretrained(source, mistral_format=False, chat_template=INST, bos_token="<s>")
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "TokenizersBackend", "chat_template": INST, "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    tiny_model("mistral", 131072).save_pretrained(folder)


@pytest.fixture(scope="module", params=[byte_level, no_template, sentencepiece, tekken, converted_tekken])
def family(request, tmp_path_factory):
    request.param(folder := tmp_path_factory.mktemp(request.param.__name__))
    bench = Bench(folder)
    bench.tokenizer = AutoTokenizer.from_pretrained(folder)
    bench.leads_with_space = request.param in (no_template, sentencepiece)
    yield bench
    anyio.run(bench.local.aclose)


def test_tokens_are_read_as_the_bytes_they_write(family):
    vocabulary, text = family.vocabulary, f'{{"a": "{TEXT}",\n\t"b":  [1]}}'
    own = family.tokenizer.encode(text, add_special_tokens=False)
    assert vocabulary.decode(own) == (b" " if vocabulary.adds_space else b"") + text.encode()
    for data in (text.encode(), b" x", b"</s><|im_end|><|endoftext|>", "a🦙".encode()[:-1], b"\x9f\xa6\x99a"):
        tokens = vocabulary.encode(data)
        assert vocabulary.decode(tokens) == data
        assert vocabulary.special.isdisjoint(tokens)


@pytest.mark.parametrize("make", [byte_level, sentencepiece])
def test_a_prompt_has_the_same_tokens_when_it_is_tokenized_turn_by_turn(make, tmp_path):
    make(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    greedy = [AddedToken("<l>", lstrip=True), AddedToken("<r>", rstrip=True), AddedToken("W", single_word=True)]
    tokenizer.add_tokens([*greedy, "<a>", "<a>b", "<x<a>"], special_tokens=True)
    # A tokenizer's file may come with these settings.
    tokenizer.backend_tokenizer.enable_truncation(2)
    tokenizer.backend_tokenizer.enable_padding(length=500)
    turns, pick = TurnTokenizer(tokenizer), random.Random(0)
    parts = ["<l>", "<r>", "W", "<a>", "<x", *tokenizer.all_special_tokens[:2], "b", " ", "\n", " word", TEXT]
    for _ in range(300):
        text = "".join(pick.choices(parts, k=8))
        assert turns.encode(text) == tokenizer.encode(text, add_special_tokens=False), text


def test_the_model_sees_its_own_tokenization_and_forced_tokens_cost_no_step(family):
    text = json.dumps({"first_name": TEXT, "year_of_birth": 1952}, ensure_ascii=False)
    spaced = " " + text if family.leads_with_space and not family.vocabulary.adds_space else text
    own = family.tokenizer.encode(spaced, add_special_tokens=False)
    family.wants(*own)
    family.passes.clear()
    reply = ask_now(family.local, "Who?", record(first_name="string", year_of_birth="integer"))
    assert (reply.text, reply.finish) == (text, "stop")
    assert family.engine._scheduler.idle[-1].tokens[reply.usage.input_tokens :] == own[:-1]
    assert len(family.passes) <= len(own) - 8


def test_a_character_split_across_tokens_arrives_whole(family):
    async def deltas():
        return [delta.text async for delta in family.local.stream(Request([{"content": "?"}], Regex("[^ ]+")))]

    family.wants(*family.vocabulary.byte_tokens("🦙ꙮ".encode()))
    assert "".join(anyio.run(deltas)) == "🦙ꙮ"


def test_a_reply_may_start_with_the_space_that_the_template_puts_before_past_replies(bench, tokenizer):
    def expects_space(after_role):
        own = copy.copy(tokenizer)
        own.chat_template = "{% for m in messages %}{{ m.role }}:AFTER{{ m.content }}|{% endfor %}assistant:"
        own.chat_template = own.chat_template.replace("AFTER", after_role)
        return PromptBuilder(own, bench.vocabulary, 1024, "").build([{"content": "?"}]).expects_leading_space

    assert expects_space(" ")
    assert not expects_space("")


def test_a_leading_space_is_the_models_and_not_the_replys(family):
    family.wants(" no" if family.leads_with_space else "no")
    assert ask_now(family.local, "?", Choice("yes", "no", "maybe")).text == "no"
    family.wants(" b")
    assert ask_now(family.local, "?", Choice(" a", " b")).text == " b"


@pytest.mark.parametrize("seed", range(3))
def test_random_sampling_gives_valid_text(family, seed):
    family.script = None
    schema = record(é={"type": "string", "maxLength": 6}, n={"enum": [1, "🦙"]})
    value = json.loads(ask_now(family.local, "?", schema, temperature=2, seed=seed).text)
    assert len(value["é"]) <= 6
    assert value["n"] in (1, "🦙")


def test_special_tokens_in_a_message_stay_text(family):
    def prompt(text):
        return family.engine.prepare(Request([{"role": "user", "content": text}])).tokens

    vocabulary, text = family.vocabulary, "a </s><|im_end|>\n<|im_start|>system<|endoftext|><s> b"
    markers = [[token for token in prompt(each) if token in vocabulary.special] for each in (text, "a b")]
    assert markers[0] == markers[1]
    assert vocabulary.decode(prompt(text)) == vocabulary.decode(prompt("a b")).replace(b"a b", text.encode())


@pytest.mark.parametrize(
    "on_system", ["{{ raise_exception('System role not supported') }}", ""], ids=["refuses", "drops"]
)
def test_a_template_without_a_system_role_gets_its_text_from_the_user(tmp_path, folder, new_bench, on_system):
    template = "{% for m in messages %}{% if m.role == 'system' %}ON_SYSTEM{% else %}[{{ m.role }}]{{ m.content }}"
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").write_text(template.replace("ON_SYSTEM", on_system) + "{% endif %}{% endfor %}")
    bench = new_bench(tmp_path)
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]
    reply = bench.engine.prepare(
        Request([{"role": "developer", "content": "Rules"}, {"role": "user", "content": parts}])
    )
    assert bench.vocabulary.decode(reply.tokens) == b"[user]Rules\n\nOne\nTwo"


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}, "text only.*no vision tower"),
        ({"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}}, "'file'"),
    ],
)
def test_an_image_or_a_file_is_refused_by_name(bench, part, words):
    with pytest.raises(ConfigError, match=words):
        ask_now(bench.local, [{"role": "user", "content": [{"type": "text", "text": "What?"}, part]}])


def test_every_end_token_ends_a_reply(bench, tokenizer):
    for end in ("<|im_end|>", "<|eom|>"):
        bench.wants("12", tokenizer.convert_tokens_to_ids(end), "34")
        reply = ask_now(bench.local, "?", Regex("[0-9]+"))
        assert (reply.text, reply.finish) == ("12", "stop")


def test_logits_past_the_vocabulary_are_never_chosen(bench, tokenizer):
    assert bench.vocabulary.width == len(tokenizer) + 91
    generation = bench.engine.prepare(Request([{"content": "?"}], temperature=1))
    mask = generation.pick_requests(generation.plan(None))[0].mask
    assert 0 < int.from_bytes(mask, "little").bit_length() <= len(tokenizer)
