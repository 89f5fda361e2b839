import anyio
import pytest
import torch
from transformers import AutoTokenizer

from jsonrail import Local
from tests.local.driving import engine_of, steer, watch
from tests.local.tiny import save_tiny
from tests.support import needs


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def tokenizer():
    """SmolLM2's, with the tokens that reasoning and tool-calling models add."""
    tokenizer = AutoTokenizer.from_pretrained(needs.MODEL)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>"])
    tokenizer.add_tokens(["<|python_tag|>", "<|eom|>"], special_tokens=True)
    return tokenizer


@pytest.fixture(scope="session")
def folder(tmp_path_factory, tokenizer):
    """Its logits are wider than its vocabulary and a multiple of 32, as most are, and it has two end tokens."""
    ends = [tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids("<|eom|>")]
    return save_tiny(tmp_path_factory.mktemp("tiny"), tokenizer, vocab_size=len(tokenizer) + 91, eos_token_id=ends)


class Bench:
    """A loaded engine whose passes are recorded, and whose model can be told what to write.

    `gap` is the difference between the logits of its first choice and its second.
    """

    def __init__(self, folder, gap=100, **options):
        self.local = Local(folder, **{"device": "cpu", "dtype": "float32", "max_batch": 4, **options})
        self.engine = anyio.run(engine_of, self.local)
        self.vocabulary = self.engine.compiler.compile(None).vocabulary
        self.script = None
        steer(self.engine, lambda _, reply: [] if self.script is None else self._wish(reply) + self.second, gap)
        self.passes = watch(self.engine.runner)

    def wants(self, *parts, second=None):
        """Text is cut as the tokenizer would cut it, and a number is a token. The end token follows.

        `second` is the model's second choice throughout.
        """
        self.second = [] if second is None else self.vocabulary.encode(second.encode())
        runs = [self.vocabulary.encode(part.encode()) if isinstance(part, str) else [part] for part in parts]
        self.script = [token for run in runs for token in run]

    def _wish(self, reply):
        written, decode = self.vocabulary.decode(reply), self.vocabulary.decode
        # The next scripted token, or what is left of it where the grammar has cut it differently.
        for count in range(1, len(self.script) + 1):
            if len(whole := decode(self.script[:count])) > len(written):
                if len(decode(self.script[: count - 1])) == len(written):
                    return [self.script[count - 1]]
                return self.vocabulary.encode(whole[len(written) :])[:1]
        return [min(self.vocabulary.end_tokens)]


@pytest.fixture(scope="session")
def shared_bench(folder):
    return Bench(folder, reasoning_tokens=12)


@pytest.fixture
def bench(shared_bench):
    forward, step_cost = shared_bench.engine.runner.forward, shared_bench.engine.runner.step_cost
    shared_bench.script = None
    shared_bench.passes.clear()
    yield shared_bench
    shared_bench.engine.runner.forward, shared_bench.engine.runner.step_cost = forward, step_cost


@pytest.fixture
def new_bench():
    """Makes a `Bench` with options of its own. Call it from a test that is not async."""
    made = []
    yield lambda folder, **options: made.append(Bench(folder, **options)) or made[-1]
    for each in made:
        anyio.run(each.local.aclose)
