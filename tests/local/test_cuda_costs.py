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
from jsonrail.backends._local.runners._llama import LeanLlama
from jsonrail.backends._local.runners._paged import Paged
from jsonrail.backends._local.runners._runner import Feed
from tests.benchmarks.local_gpu import QWEN3_8B
from tests.local.kernels import stand_in

#: About what a step of 16 requests needs under top-p sampling, and the graphs beside it.
RESERVE = 10**9
CONTEXT = 8192
aten = torch.ops.aten


@pytest.fixture(autouse=True)
def inference_mode():
    with torch.inference_mode(), stand_in(lambda queries, *arguments, **options: torch.empty_like(queries)):
        yield


def on_meta(model_type, **settings):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **settings), dtype=torch.bfloat16)
    model.config._attn_implementation = ATTENTION
    return model.eval()


def size(*tensors):
    return sum(tensor.nbytes for tensor in tree_leaves(tensors) if isinstance(tensor, torch.Tensor))


class Traffic(TorchDispatchMode):
    """Counts the operations of a pass, and the bytes that they read and write, apart from the attention kernel's."""

    def __init__(self):
        super().__init__()
        self.operations = self.moved = self.gathered = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        is_view = (
            func.is_view and result is not None and all(_is_view_of(args[0], each) for each in tree_leaves(result))
        )
        if is_view or func is aten.empty_like.default:
            return result
        self.operations += 1
        if func in (aten.index.Tensor, aten.index_select.default, aten.embedding.default):
            self.gathered += size(result)
            self.moved += 2 * size(result)
        elif func is aten.index_put_.default:
            self.moved += 2 * size(args[2])
        else:
            self.moved += size(args, result)
        return result


def _is_view_of(tensor, other):
    return tensor.untyped_storage() is other.untyped_storage()


def decode_step(model, lengths, lean):
    runner = Paged(model, 16, CONTEXT, 200, lean)
    with Traffic() as traffic:
        runner.forward([Feed(slot, length - 1, [5], [0]) for slot, length in enumerate(lengths)])
    return traffic


@pytest.fixture(scope="module")
def qwen():
    return on_meta(**QWEN3_8B)


@pytest.mark.parametrize("lengths", [[300], [2100] * 16], ids=["one", "sixteen"])
def test_outside_attention_a_step_moves_little_more_than_the_weights(qwen, lengths):
    weights = size(list(qwen.parameters())) - size(qwen.model.embed_tokens.weight)
    own, lean = decode_step(qwen, lengths, None), decode_step(qwen, lengths, LeanLlama(qwen))
    print(f"weights {weights / 1e9:.1f} GB, moved {lean.moved / 1e9:.1f} GB")
    print(f"{lean.operations} operations, and {own.operations} in the model's own pass")
    assert weights < lean.moved < own.moved < 1.1 * weights
    assert lean.operations < 0.5 * own.operations


def test_an_8b_model_on_24_gb_holds_16_requests_of_2000_tokens_and_their_replies(qwen):
    # The driver and torch's own kernels take some of the card too.
    free = 24 * 10**9 - size(list(qwen.parameters())) - 5 * 10**8
    pages = pages_that_fit(layout_of(qwen), CONTEXT, torch.bfloat16, free_bytes=free, reserve=RESERVE)
    runner = Paged(qwen, 16, CONTEXT, pages)
    assert size(runner._memory) < free - RESERVE
    assert runner.has_room(dict.fromkeys(range(16), 2000 + 256))
    assert runner.has_room(dict.fromkeys(range(4), CONTEXT))
    assert not runner.has_room(dict.fromkeys(range(16), CONTEXT))


def test_a_context_that_does_not_fit_is_refused(qwen):
    with pytest.raises(OutOfMemory, match="lower context"):
        pages_that_fit(layout_of(qwen), CONTEXT, torch.bfloat16, free_bytes=2 * 10**9, reserve=RESERVE)


@pytest.mark.parametrize("feeds", [[Feed(0, 9, [5], [0])], [Feed(0, 0, [5] * 300, [299])]], ids=["decode", "prompt"])
def test_no_expert_is_copied(feeds, monkeypatch, qwen):
    # transformers is made to see a capture on a card without a grouped kernel, where it would choose to copy.
    monkeypatch.setattr(moe, "_DEVICE_STRATEGIES", {"meta": lambda device: (2e12, False)}, raising=False)
    monkeypatch.setattr(moe, "is_cuda_stream_capturing", lambda: True, raising=False)
    sizes = {"hidden_size": 2048, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
    model = on_meta("qwen3_moe", num_hidden_layers=1, head_dim=128, **sizes)  # One layer of Qwen3-30B-A3B.
    runner = Paged(model, 16, CONTEXT, 32)
    with Traffic() as traffic:
        runner.forward(feeds)
    one_expert = size(list(model.model.layers[0].mlp.experts.parameters())) / 128
    print(f"gathered {traffic.gathered / 1e9:.4f} GB")
    assert traffic.gathered < one_expert * len(feeds[0].tokens) / 100
    assert experts_wait_for_device(model)
    assert not experts_wait_for_device(qwen)
