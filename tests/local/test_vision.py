"""Vision models see images as a plain forward pass does, however the engine cuts, batches and caches their prompts."""

import base64
import gc
import io
import random
import shutil
import threading
import weakref
from functools import partial

import anyio
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from jsonrail import ConfigError, Local, PromptTooLong, Regex, ServerError
from jsonrail.backends import Request
from jsonrail.backends._local.images._encoder import ImageEncoder
from jsonrail.backends._local.loading import _load
from jsonrail.backends._local.loading._checkpoint import Checkpoint
from jsonrail.backends._local.runners._paged import Paged
from jsonrail.backends._local.runners._serial import Serial
from tests.local.conftest import Bench
from tests.local.driving import ask, ask_now, together
from tests.local.test_cuda import fake, gpu  # noqa: F401
from tests.local.tiny_vision import MODELS, save_tiny_vision

LETTERS = Regex("[a-z]{6}")


def noise(seed, size=(40, 24)):
    return Image.frombytes("RGB", size, random.Random(seed).randbytes(size[0] * size[1] * 3))


def encoded(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def message(*members):
    def part(member):
        if isinstance(member, str):
            return {"type": "text", "text": member}
        return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(member)}"}}

    return [{"role": "user", "content": [part(member) for member in members]}]


class Seeing(Bench):
    """A tiny vision model in an engine, and the same model for plain passes."""

    def __init__(self, folder, name, **options):
        self.folder, self.model = folder, save_tiny_vision(folder, name)
        self.processor = Checkpoint(Local(folder)._config)._processor._processor
        super().__init__(folder, **options)

    def assert_like_a_plain_pass(self, members, reply):
        """Each token of the reply has the probability that one pass over the prompt and the reply gives it."""
        parts = [{"type": "text", "text": each} if isinstance(each, str) else {"type": "image"} for each in members]
        text = self.processor.tokenizer.apply_chat_template([{"role": "user", "content": parts}], tokenize=False)
        images = [member for member in members if not isinstance(member, str)]
        inputs = self.processor(
            text=[text + reply.text], images=[images] if images else None, add_special_tokens=False, return_tensors="pt"
        )
        with torch.inference_mode():
            logprobs = self.model(**inputs).logits[0, -7:-1].log_softmax(dim=-1)
        expected = logprobs[range(6), inputs["input_ids"][0, -6:]]
        assert reply.usage.input_tokens == inputs["input_ids"].shape[1] - 6
        assert [token.logprob for token in reply.logprobs] == pytest.approx(expected.tolist(), abs=2e-3)


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    """Gives the engine of a model, which the tests share."""
    made = {}

    def engine_for(name="Qwen3-VL"):
        if name not in made:
            made[name] = Seeing(tmp_path_factory.mktemp("vision"), name)
        made[name].passes.clear()
        return made[name]

    yield engine_for
    for each in made.values():
        anyio.run(each.local.aclose)


def ask_all(local, prompts):
    replies = anyio.run(together, *(ask(local, message(*members), LETTERS, logprobs=True) for members in prompts))
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies


def mixed_prompts(seed):
    return [
        ["Look: ", noise(seed), "What is it?"],
        ["Look: ", noise(seed + 1), "What is it?"],
        ["No image at all."],
        [noise(seed + 2, (24, 48)), noise(seed), " and ", noise(seed + 3, (16, 16))],
        ["Look: ", noise(seed), "What else is it?"],
    ]


@pytest.mark.parametrize("chunk", [512, 7])
@pytest.mark.parametrize("name", MODELS)
def test_probabilities_match_a_plain_pass(seeing, monkeypatch, name, chunk):
    """Qwen numbers an image's positions by row and column, and in Gemma its tokens attend both ways."""
    bench, prompts = seeing(name), mixed_prompts(seed=chunk)
    monkeypatch.setattr(bench.engine.runner, "chunk", chunk)
    for members, reply in zip(prompts, ask_all(bench.local, prompts), strict=True):
        bench.assert_like_a_plain_pass(members, reply)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("name", ["Qwen3-VL", "Gemma 3"])
def test_probabilities_match_a_plain_pass_with_pages_and_graphs(tmp_path, monkeypatch, name):
    # By default a GPU computes the tower's convolution with only ten bits.
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    bench, prompts = Seeing(tmp_path, name, device="cuda"), mixed_prompts(seed=0)[1:4]
    try:
        assert isinstance(bench.engine.runner, Paged)
        assert bench.engine.runner._graphs.shapes
        replies = ask_all(bench.local, prompts)
    finally:
        anyio.run(bench.local.aclose)
    for members, reply in zip(prompts, replies, strict=True):
        bench.assert_like_a_plain_pass(members, reply)


@pytest.mark.parametrize("token_by_token", [False, True])
def test_a_model_that_runs_serially_sees_images_too(tmp_path, monkeypatch, token_by_token):
    monkeypatch.setattr(_load, "runner_for", lambda model, *_, **__: Serial(model, 1024, token_by_token=token_by_token))
    bench, prompts = Seeing(tmp_path, "Qwen3-VL"), mixed_prompts(seed=0)
    for members, reply in zip(prompts, ask_all(bench.local, prompts), strict=True):
        bench.assert_like_a_plain_pass(members, reply)


def test_gemma_is_refused_images_where_it_could_not_attend_both_ways(tmp_path, monkeypatch):
    monkeypatch.setattr(_load, "runner_for", lambda model, *_, **__: Serial(model, 1024, token_by_token=False))
    with pytest.raises(ConfigError, match="both ways"):
        ask_now(Seeing(tmp_path, "Gemma 3").local, message(noise(0)))


def count_encodings(monkeypatch, before=lambda: None):
    """A list that gets the thread of each run of the vision tower."""
    threads, run = [], ImageEncoder._decoder_arguments

    def counted(*arguments):
        threads.append(threading.current_thread())
        before()
        return run(*arguments)

    monkeypatch.setattr(ImageEncoder, "_decoder_arguments", counted)
    return threads


@pytest.mark.parametrize("name", ["Qwen3-VL", "Gemma 3"])
def test_only_the_same_images_share_a_cached_prefix(seeing, monkeypatch, name):
    bench, encodings = seeing(name), count_encodings(monkeypatch)
    image, other = noise(20), noise(20)
    other.putpixel((0, 0), (1, 2, 3))
    before = "A long opening, which all three have."
    first, again, changed = (
        ask_now(bench.local, message(before, each, "What?"), LETTERS).usage for each in (image, image, other)
    )
    assert first.input_tokens == changed.input_tokens
    assert again.cached_tokens == again.input_tokens - 1
    assert len(before) < changed.cached_tokens <= len("_user: _\n\n" + before)
    assert len(encodings) == 2


def test_replies_to_images_are_decoded_in_one_batch_with_text(seeing):
    bench = seeing()
    prompts = [message(noise(30)), message(noise(31, (16, 48))), message("Text")]
    anyio.run(together, *(ask(bench.local, prompt, Regex("[a-z]{100}")) for prompt in prompts))
    assert max(map(len, bench.passes)) == 3


def test_text_is_answered_while_images_are_encoded_and_those_that_wait_are_told(seeing, monkeypatch):
    local, text_is_answered = seeing().local, threading.Event()
    encodings = count_encodings(monkeypatch, before=partial(text_is_answered.wait, 60))
    waits, try_to_start = [], ImageEncoder.try_to_start
    monkeypatch.setattr(ImageEncoder, "try_to_start", lambda *each: waits.append(try_to_start(*each)) or waits[-1])
    deltas = []

    async def read(seed):
        async for delta in local.stream(Request(message(noise(seed)), LETTERS)):
            deltas.append((delta.queued, len(encodings)))

    async def run():
        async with anyio.create_task_group() as tasks:
            for seed in (40, 41):
                tasks.start_soon(read, seed)
            async with anyio.create_task_group() as abandoned:
                while len(waits) < 2:
                    await anyio.sleep(0.001)
                abandoned.start_soon(read, 42)
                while len(waits) < 3:
                    await anyio.sleep(0.001)
                abandoned.cancel_scope.cancel()
            assert (await ask(local, message("Text"), LETTERS)).finish == "stop"
            assert not deltas
            text_is_answered.set()

    anyio.run(run)
    assert [thread.name for thread in encodings] == ["jsonrail-images"] * 2
    assert (True, 1) in deltas


def test_a_failure_of_the_tower_is_not_remembered(seeing, monkeypatch):
    local, prompt = seeing().local, message(noise(50))
    with monkeypatch.context() as patch:
        count_encodings(patch, before=lambda: 1 / 0)
        with pytest.raises(ServerError, match="ZeroDivisionError"):
            ask_now(local, prompt, LETTERS)
    assert ask_now(local, prompt, LETTERS).finish == "stop"


@pytest.mark.parametrize("name", ["Qwen3-VL", "Gemma 3"])
def test_the_name_of_the_image_token_in_a_message_stays_text(seeing, name):
    local, names = seeing(name).local, "<open><image>"
    usages = [ask_now(local, message(text, noise(0), text), LETTERS).usage for text in (names, "x" * len(names))]
    assert usages[0].input_tokens == usages[1].input_tokens


def test_images_in_ollamas_form_are_seen(seeing):
    local, image = seeing().local, noise(60)
    prompts = [[{"role": "user", "content": "What?", "images": [encoded(image)]}], message(image, "What?")]
    first, second = (ask_now(local, prompt, LETTERS, logprobs=True).logprobs for prompt in prompts)
    assert [token.logprob for token in first] == pytest.approx([token.logprob for token in second], abs=1e-3)


def test_images_count_towards_the_context_before_the_tower_runs(seeing, monkeypatch):
    encodings = count_encodings(monkeypatch)
    with pytest.raises(PromptTooLong, match="1,024 tokens"):
        ask_now(seeing().local, message(*[noise(0, (48, 40))] * 32, "x" * 100))
    assert not encodings


@pytest.mark.parametrize(
    ("prompt", "words"),
    [
        (message(noise(0, (1000, 2))), "processor refused the images: .*aspect ratio"),
        ([{"role": "user", "content": [{"type": "image_url", "url": "data:,"}]}], "without a URL"),
        ([{"role": "user", "content": [{"type": "image_url", "image_url": "cat.png"}]}], "fetches nothing"),
    ],
)
def test_an_image_that_cannot_be_shown_is_a_config_error(seeing, prompt, words):
    with pytest.raises(ConfigError, match=words):
        ask_now(seeing().local, prompt)


def test_an_image_that_the_template_leaves_out_is_an_error(seeing, monkeypatch):
    bench = seeing()
    monkeypatch.setattr(bench.engine._prompt_builder._images, "chat_template", "{{ messages[0].content[0].text }}")
    with pytest.raises(ConfigError, match="a user's message"):
        ask_now(bench.local, message("What?", noise(0)))


def test_image_settings_reach_the_processor_and_the_store(seeing, new_bench):
    settings = {"size": {"shortest_edge": 64, "longest_edge": 256}}
    usual, small = seeing().local, new_bench(seeing().folder, image_settings=settings).local
    sizes = [ask_now(local, message(noise(0, (32, 32))), LETTERS).usage.input_tokens for local in (usual, small)]
    assert sizes[0] - sizes[1] == 16 - 4
    assert small.options == {**usual.options, "image_settings": settings}
    with pytest.raises(ConfigError, match=r"Unknown image setting 'sise'.\n.* size"):
        anyio.run(Local(seeing().folder, image_settings={"sise": 1}).load)


def without_tower(folder):
    weights = load_file(folder / "model.safetensors")
    save_file({name: weights[name] for name in weights if "visual" not in name}, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (without_tower, "lacks the weights of its vision tower"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "processor .* cannot be loaded"),
    ],
)
def test_a_checkpoint_that_has_lost_its_vision_answers_text(seeing, tmp_path, new_bench, damage, words):
    whole = seeing("Qwen3.5")
    damage(shutil.copytree(whole.folder, tmp_path, dirs_exist_ok=True))
    local = new_bench(tmp_path).local
    whole.assert_like_a_plain_pass(["Text"], ask_now(local, message("Text"), LETTERS, logprobs=True))
    with pytest.raises(ConfigError, match=f"text only.*{words}"):
        ask_now(local, message(noise(0)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_16_bit_checkpoint_sees_images(tmp_path, new_bench, dtype):
    """Gemma 4's tower reads its layers' weights, which packed layers do not have."""
    save_tiny_vision(tmp_path, "Gemma 4").bfloat16().save_pretrained(tmp_path)
    assert ask_now(new_bench(tmp_path, dtype=dtype).local, message(noise(0)), LETTERS).finish == "stop"


def test_closing_frees_the_tower(seeing, new_bench):
    bench = new_bench(seeing().folder)
    ask_now(bench.local, message(noise(0)), LETTERS)
    weight = weakref.ref(next(bench.engine.image_encoder()._model.model.visual.parameters()))
    anyio.run(bench.local.aclose)
    gc.collect()
    assert weight() is None
