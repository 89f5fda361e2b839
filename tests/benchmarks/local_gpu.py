"""The local engine's speed on a GPU, beside its three targets. `python -m tests.gpu` runs this after the CUDA tests.

python -m tests.benchmarks.local_gpu [--tokenizer FOLDER] [--rounds N] [--rehearse]

It needs no download. The models have the shapes of granite-4.0-350m and Qwen3-8B, and random weights. Each contender is
made to write the right answer's tokens, so the work is that of a real reply. Unless a tokenizer is given, one is
trained on Python's own source. The benchmark fails if a reply is wrong or the engine leaves its fast path, but not if
it misses a target.
"""

import argparse
import json
import logging
import statistics
import sys
import sysconfig
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from logging.handlers import BufferingHandler
from pathlib import Path

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from jsonrail.backends._local._failures import free_unused_memory
from jsonrail.backends._local.decoding._sampling import pick_tokens
from jsonrail.backends._local.decoding._step import PickRequest
from jsonrail.backends._local.loading._load import pick_dtype
from jsonrail.backends._local.loading._probe import runner_for
from jsonrail.backends._local.runners._runner import Feed
from tests.benchmarks.local_contenders import BATCH, Setup, generate, jsonrail
from tests.local.extractions import extractions
from tests.local.fake_cuda import fake_cuda

GRANITE_350M = {
    "model_type": "granitemoehybrid",
    "hidden_size": 1024,
    "shared_intermediate_size": 2048,
    "num_hidden_layers": 28,
    "layer_types": ["attention"] * 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "num_local_experts": 0,
    "position_embedding_type": "rope",
    "attention_multiplier": 0.015625,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.263,
    "logits_scaling": 4.0,
    "max_position_embeddings": 32768,
    "tie_word_embeddings": True,
    "vocab_size": 100352,
}
QWEN3_8B = {
    "model_type": "qwen3",
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
}
#: What a rehearsal changes in both.
TINY = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "shared_intermediate_size": 64,
    "num_hidden_layers": 1,
    "layer_types": ["full_attention"],
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 2048,
}
ALONE = 4
CACHED_TOKENS = 500
STEPS = 10
TEMPLATE = (
    "{% for message in messages %}<|role|>{{ message.role }}<|text|>{{ message.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|role|>assistant<|text|>{% endif %}"
)


def trained_tokenizer(size, characters):
    """Byte-level BPE with up to `size` tokens. It has seen such extractions, so most of their words are one token."""
    sources = (path.read_text("utf-8", "replace") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    texts = ["".join(sources)[:characters]]
    texts += [message["content"] for messages, _ in extractions(200, seed=-1) for message in messages]
    words = Regex(r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(words, "isolated"), as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    special = ["<|pad|>", "<|end|>", "<|role|>", "<|text|>"]
    settings = {"special_tokens": special, "initial_alphabet": as_bytes.alphabet(), "show_progress": False}
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=size, **settings))
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<|pad|>", eos_token="<|end|>", chat_template=TEMPLATE
    )


def random_model(shape, dtype, **settings):
    torch.manual_seed(0)
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(**shape | settings), dtype=dtype).eval()


def timed(function, *arguments):
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = function(*arguments)
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def race(shape, tokenizer, dtype, rounds):
    """Pairs of the seconds that jsonrail and `generate` take for the same extractions, by how many run at once."""
    pairs = defaultdict(list)
    ends = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    with tempfile.TemporaryDirectory() as folder:
        random_model(shape, dtype, **ends, vocab_size=max(shape["vocab_size"], len(tokenizer))).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        setup = Setup(folder, "cuda", str(dtype).removeprefix("torch."), replay=True)
        with jsonrail(setup) as ours, generate(setup) as theirs:
            # Round 0 warms up. Every round has new cases, so that caches hold only the prefix that all cases share.
            for number in range(rounds + 1):
                cases = extractions(ALONE + BATCH, seed=number)
                for batch in [*([case] for case in cases[:ALONE]), cases[ALONE:]]:
                    seconds, replies = zip(timed(ours, batch), timed(theirs, batch), strict=True)
                    assert list(replies) == [[json.dumps(value) for _, value in batch]] * 2, replies
                    if number:
                        pairs[len(batch)].append(seconds)
    return pairs


@torch.inference_mode()
def decode_steps(shape, dtype, rounds):
    """Pairs of the seconds for one request's decode step, with its sampling, and for one read of the weights."""
    model = random_model(shape, dtype)
    # A step reads only one row of the embeddings. The read is of a block of memory, which is the fastest there is.
    parameters = model.num_parameters(exclude_embeddings=True)
    block = torch.ones(min(parameters // 2, 2**29), device="cuda")
    runner = runner_for(model, list(range(5, 21)), slots=BATCH, context=2 * CACHED_TOKENS, parameters=parameters)
    runner.forward([Feed(0, 0, list(range(CACHED_TOKENS)), [])])

    def step():
        (pick,) = pick_tokens(runner.forward([Feed(0, CACHED_TOKENS, [5], [0])]), [PickRequest(None, 0.0, 1.0, 0.0)])
        assert pick, "the model has overflowed"

    def read():
        return timed(lambda: [block.sum() for _ in range(8)])[0] / 8 * parameters * dtype.itemsize / block.nbytes

    pairs = [(timed(step)[0], read()) for _ in range((rounds + 1) * STEPS)]
    return pairs[STEPS:]


def print_row(name, pairs, baseline, *, at_least=None, at_most=None):
    ratios = [theirs / ours if at_least else ours / theirs for ours, theirs in pairs]
    ours, theirs = (f"{1000 * statistics.median(seconds):,.1f} ms" for seconds in zip(*pairs, strict=True))
    ratio = statistics.median(ratios)
    meaning, target = ("as fast", f"at least {at_least}×") if at_least else ("as long", f"at most {at_most}×")
    is_met = ratio >= at_least if at_least else ratio <= at_most
    measured = f"{ratio:.2f}× {meaning} ({min(ratios):.2f}-{max(ratios):.2f})"
    print(f"| {name} | {ours} | {baseline}: {theirs} | {measured} | {target} | {'yes' if is_met else 'no'} |")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tokenizer", help="a folder or a Hugging Face id")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rehearse", action="store_true", help="use a fake GPU and tiny models")
    arguments = parser.parse_args(arguments)
    small, large = (shape | TINY if arguments.rehearse else shape for shape in (GRANITE_350M, QWEN3_8B))
    rounds = 1 if arguments.rehearse else arguments.rounds
    if arguments.tokenizer:
        tokenizer = AutoTokenizer.from_pretrained(arguments.tokenizer)
    else:
        tokenizer = trained_tokenizer(small["vocab_size"], characters=100 * small["vocab_size"])

    # The engine warns whenever it falls back to a slower path.
    fallbacks = BufferingHandler(capacity=1000)
    fallbacks.setLevel(logging.WARNING)
    with ExitStack() as stack:
        logging.getLogger("jsonrail").addHandler(fallbacks)
        stack.callback(logging.getLogger("jsonrail").removeHandler, fallbacks)
        if arguments.rehearse:
            stack.enter_context(fake_cuda())
        dtype = pick_dtype("auto", torch.device("cuda"))
        pairs = race(small, tokenizer, dtype, rounds)
        versions = f"torch {torch.__version__} and transformers {transformers.__version__}"
        print(f"\nOn {torch.cuda.get_device_name()}, in {dtype}, with {versions}.")
        print(f"The tokenizer has {len(tokenizer):,} tokens.\n")
        print("| Case | jsonrail | Baseline | Ratio (range) | Target | Met |\n|---|---|---|---|---|---|")
        print_row("One extraction, 350M", pairs[1], "`generate`", at_least=8)
        print_row(f"{BATCH} extractions at once, 350M", pairs[BATCH], "`generate`", at_least=5)
        free_unused_memory()
        print_row("A decode step, 8B", decode_steps(large, dtype, rounds), "reading the weights", at_most=1.5)
    for record in fallbacks.buffer:
        print("\nWarning:", record.getMessage())
    if arguments.rehearse:
        print("\nThis was a rehearsal with tiny models, so its figures mean nothing.")
    return int(bool(fallbacks.buffer))


if __name__ == "__main__":
    sys.exit(main())
