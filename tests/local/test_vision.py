"""Vision models see images as a plain forward pass does, however the engine cuts, batches and caches their prompts."""

import base64
import io
import random

import anyio
import pytest
import torch
from PIL import Image

from jsonrail import Local, Regex
from jsonrail.backends._local.loading._checkpoint import Checkpoint
from tests.local.conftest import Bench
from tests.local.driving import ask, together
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

    def __init__(self, folder, name):
        self.folder, self.model = folder, save_tiny_vision(folder, name)
        self.processor = Checkpoint(Local(folder)._config)._processor._processor
        super().__init__(folder)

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
    return anyio.run(together, *(ask(local, message(*members), LETTERS, logprobs=True) for members in prompts))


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
