"""The Triton kernel gives plain attention, in Triton's interpreter and on a GPU, and it compiles for real cards."""

import itertools

import pytest
import torch

from jsonrail.backends._local.runners._attention import LayerAttention
from jsonrail.backends._local.runners._pages import PAGE, pages_for
from tests.local.kernels import KERNEL, compiled_for, interpreted, plain_attention

paged_attention = pytest.importorskip(KERNEL).paged_attention


def layer(heads, kv_heads, size, value_size=None, window=None, softcap=None, sinks=False):
    sinks = torch.linspace(-2, 6, heads) if sinks else None
    return LayerAttention(heads, kv_heads, size, value_size or size, 2 * size**-0.5, window, softcap, sinks)


LAYERS = {
    "grouped": layer(8, 2, 128),
    "ungrouped": layer(2, 2, 64),
    "odd sizes": layer(7, 1, 24),
    "a group larger than a block": layer(20, 1, 8, window=70),
    "window and capped scores": layer(2, 1, 256, window=100, softcap=2.0),
    "window and sinks": layer(4, 2, 64, window=3, sinks=True),
    "sinks": layer(4, 1, 16, sinks=True),
    "not causal": layer(4, 1, 16, window=40)._replace(causal=False),
    "heads of 512": layer(2, 1, 512),
    "keys larger than values": layer(1, 1, 192, value_size=128),
}
#: Each feed's number of queries and of keys. The first pass has its keys split, and the second has large blocks.
PASSES = {"steps": [(1, PAGE + 1), (0, 0), (5, 70), (1, 1)], "prompts": [(66, 66), (0, 0), (3, PAGE + 2)]}


def arguments(attention, feeds, dtype=torch.float32, device="cpu"):
    """Random queries, and a cache whose pages are shuffled. What no feed holds is NaN, so it must not be read."""
    generator = torch.Generator().manual_seed(0)
    counts, lengths = zip(*feeds, strict=True)
    pages = torch.randperm(len(feeds) * pages_for(max(lengths)), generator=generator).view(len(feeds), -1)

    def cache(size):
        whole = torch.full((pages.numel(), 2, PAGE, attention.kv_heads, size), torch.nan)
        for row, length in zip(pages, lengths, strict=True):
            at = torch.arange(length)
            whole[row[at // PAGE], 1, at % PAGE] = torch.randn(length, attention.kv_heads, size, generator=generator)
        return whole.to(device, dtype)[:, 1]

    queries = torch.randn(attention.heads, sum(counts), attention.key_size, generator=generator)
    return {
        "queries": queries.to(device, dtype).transpose(0, 1),
        "keys": cache(attention.key_size),
        "values": cache(attention.value_size),
        "attention": attention._replace(sinks=None if attention.sinks is None else attention.sinks.to(device, dtype)),
        "query_starts": torch.tensor([0, *itertools.accumulate(counts)], device=device),
        "key_lengths": torch.tensor(lengths, device=device),
        "pages": pages.to(device),
    }


def assert_gives_plain_attention(call):
    tolerance = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}[call["keys"].dtype]
    torch.testing.assert_close(paged_attention(**call), plain_attention(**call), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("feeds", PASSES)
@pytest.mark.parametrize("name", LAYERS)
def test_the_interpreted_kernel_gives_plain_attention(name, feeds):
    with interpreted():
        assert_gives_plain_attention(arguments(LAYERS[name], PASSES[feeds]))


@pytest.mark.parametrize(
    ("feeds", "dtype"),
    [([(1, 3)] * 70, torch.float32), ([(1, 5 * PAGE)], torch.float32), (PASSES["steps"], torch.float16)],
    ids=["more feeds than one search takes", "several tiles in a split", "float16"],
)
def test_the_interpreted_kernel_on_other_passes(feeds, dtype):
    """The interpreter cannot compute in bfloat16."""
    with interpreted():
        assert_gives_plain_attention(arguments(layer(2, 1, 16), feeds, dtype))


def test_plain_attention_is_that_of_torch():
    attention = LAYERS["grouped"]
    call = arguments(attention, [(9, 9)])
    queries, keys, values = (each.transpose(0, 1) for each in (call["queries"], call["keys"][0], call["values"][0]))
    expected = torch.nn.functional.scaled_dot_product_attention(
        queries, keys[:, :9], values[:, :9], is_causal=True, scale=attention.scale, enable_gqa=True
    )
    torch.testing.assert_close(plain_attention(**call), expected.transpose(0, 1))


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, torch.bfloat16) for name in LAYERS), ("grouped", torch.float16), ("sinks", torch.float32)],
)
def test_the_kernel_gives_plain_attention_on_a_gpu(name, dtype):
    for feeds in [*PASSES.values(), [(1, 2100)] * 16, [(700, 3000), (1, 9)]]:
        assert_gives_plain_attention(arguments(LAYERS[name], feeds, dtype, "cuda"))


@pytest.mark.parametrize(
    ("capability", "attention"),
    [(80, layer(8, 1, 512, softcap=30.0, sinks=True)), (90, layer(32, 8, 128))],
    ids=["sm_80", "sm_90"],
)
def test_the_kernel_compiles_to_tensor_cores_and_only_once_for_each_kind_of_pass(capability, attention):
    with compiled_for(capability) as kernels:
        for feeds in [*PASSES.values(), [(1, 1)], [(1, 9)] * 16, [(128, 128)]]:
            paged_attention(**arguments(attention, feeds, torch.bfloat16))
    kernels = set(kernels)
    assert sorted(kernel.name for kernel in kernels) == ["_attend", "_attend", "_merge"]
    for kernel in kernels:
        assert kernel.asm["cubin"]
        assert ("mma" in kernel.asm["ptx"]) == (kernel.name == "_attend")
        # The smaller cards of capability 8 give a program 99 KiB of shared memory, and those of 9 give it 227.
        assert kernel.metadata.shared <= {80: 99, 90: 227}[capability] * 1024
