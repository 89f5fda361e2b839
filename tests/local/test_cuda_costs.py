"""What a step of a full-size model would cost on a GPU, counted on the meta device, where tensors have only shapes."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.integrations import moe

from jsonrail import OutOfMemory
from jsonrail.backends._local.loading._paging import pages_that_fit
from jsonrail.backends._local.runners._attention import ATTENTION, layout_of
from jsonrail.backends._local.runners._experts import experts_wait_for_device
from jsonrail.backends._local.runners._graphs import Graphs
from jsonrail.backends._local.runners._paged import Paged
from jsonrail.backends._local.runners._runner import Feed
from tests.local.flash import skip_without_paging

QWEN3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
}
BYTES_A_TOKEN = 36 * 8 * 128 * 2 * 2
CONTEXT = 8192
aten = torch.ops.aten


@pytest.fixture(autouse=True)
def inference_mode():
    skip_without_paging()
    with torch.inference_mode():
        yield


def on_meta(kind, **settings):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **settings), dtype=torch.bfloat16)
    model.config._attn_implementation = ATTENTION
    return model.eval()


def size(*tensors):
    return sum(tensor.nbytes for tensor in tree_leaves(tensors) if isinstance(tensor, torch.Tensor))


class Traffic(TorchDispatchMode):
    """Adds up the bytes that each operation reads and writes. The attention kernel reads what its arguments say."""

    def __init__(self):
        super().__init__()
        self.moved = 0
        self.gathered = 0
        self.cache_read = 0
        # The values of the meta tensors that came from the CPU, so that the kernel's lengths are known.
        self._known = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self._follow_values(func, args, result)
        if func is torch.ops.torch_attn._varlen_attn.default:
            self._count_attention(*args)
        elif func in (aten.index.Tensor, aten.index_select.default, aten.embedding.default):
            self.gathered += size(result)
            self.moved += 2 * size(result)
        elif func is aten.index_copy_.default:
            self.moved += 2 * size(args[3])
        elif not func.is_view:
            self.moved += size(args, result)
        return result

    def _follow_values(self, func, args, result):
        if func is aten.split_with_sizes.default and id(args[0]) in self._known:
            for part, values in zip(result, self._known[id(args[0])][1].split(args[1]), strict=True):
                self._known[id(part)] = (part, values)
        elif func.overloadpacket in (aten.to, aten._to_copy):
            if args[0].is_cpu:
                self._known[id(result)] = (result, args[0])
            elif id(args[0]) in self._known:
                self._known[id(result)] = (result, self._known[id(args[0])][1])

    def _count_attention(self, queries, keys, values, *options):
        (earlier_keys, _), lengths = options[6], self._known[id(options[8])][1]
        if earlier_keys >= 0:
            lengths = lengths.clamp(max=earlier_keys + 1)
        read = int(lengths.sum()) * size(keys[0, 0], values[0, 0])
        self.cache_read += read
        self.moved += read + 2 * size(queries)


class NoCapture(Graphs):
    """Runs the padded pass that a graph would record."""

    def __init__(self):
        pass

    def run(self, shape, function, inputs, used):
        return function(inputs.to("meta"))


def decode_step(model, lengths):
    runner = Paged(model, 16, CONTEXT, 200, NoCapture())
    with Traffic() as traffic:
        runner.forward([Feed(slot, length - 1, [5], [0]) for slot, length in enumerate(lengths)])
    return traffic


@pytest.fixture(scope="module")
def qwen():
    return on_meta("qwen3", **QWEN3_8B)


@pytest.mark.parametrize("lengths", [[300], [2100] * 16, [200] * 8 + [4200]], ids=["one", "even", "uneven"])
def test_a_step_moves_little_more_than_the_weights_and_the_tokens_in_use(qwen, lengths):
    weights = size(list(qwen.parameters())) - size(qwen.model.embed_tokens.weight)
    needed = weights + sum(lengths) * BYTES_A_TOKEN
    traffic = decode_step(qwen, lengths)
    print(f"needed {needed / 1e9:.1f} GB, moved {traffic.moved / 1e9:.1f} GB")
    assert traffic.cache_read == sum(lengths) * BYTES_A_TOKEN
    assert needed < traffic.moved < 1.3 * needed


def test_a_sliding_layer_reads_only_its_window():
    model = on_meta("mistral", **QWEN3_8B | {"num_hidden_layers": 1, "sliding_window": 1024})
    assert decode_step(model, [4200, 200]).cache_read == (1024 + 200) * BYTES_A_TOKEN // 36


def test_an_8b_model_on_24_gb_holds_16_requests_of_2000_tokens_and_their_replies(qwen):
    # The driver and torch's own kernels take some of the card too.
    free = 24 * 10**9 - size(list(qwen.parameters())) - 5 * 10**8
    runner = Paged(qwen, 16, CONTEXT, pages_that_fit(layout_of(qwen), CONTEXT, torch.bfloat16, free), None)
    assert size(runner._cache) < free - 10**9
    assert runner.has_room(dict.fromkeys(range(16), 2000 + 256))
    assert runner.has_room(dict.fromkeys(range(4), CONTEXT))
    assert not runner.has_room(dict.fromkeys(range(16), CONTEXT))


def test_a_context_that_does_not_fit_is_refused(qwen):
    with pytest.raises(OutOfMemory, match="lower context"):
        pages_that_fit(layout_of(qwen), CONTEXT, torch.bfloat16, 2**30)


@pytest.mark.parametrize("feeds", [[Feed(0, 9, [5], [0])], [Feed(0, 0, [5] * 300, [299])]], ids=["decode", "prompt"])
def test_no_expert_is_copied(feeds, monkeypatch, qwen):
    # transformers is made to see a capture on a card without a grouped kernel, where it would choose to copy.
    monkeypatch.setattr(moe, "_DEVICE_STRATEGIES", {"meta": lambda device: (2e12, False)}, raising=False)
    monkeypatch.setattr(moe, "is_cuda_stream_capturing", lambda: True, raising=False)
    sizes = {"hidden_size": 2048, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
    model = on_meta("qwen3_moe", num_hidden_layers=1, head_dim=128, **sizes)  # One layer of Qwen3-30B-A3B.
    runner = Paged(model, 16, CONTEXT, 32, None)
    with Traffic() as traffic:
        runner.forward(feeds)
    one_expert = size(list(model.model.layers[0].mlp.experts.parameters())) / 128
    print(f"gathered {traffic.gathered / 1e9:.4f} GB")
    assert traffic.gathered < one_expert * len(feeds[0].tokens) / 100
    assert experts_wait_for_device(model)
    assert not experts_wait_for_device(qwen)
